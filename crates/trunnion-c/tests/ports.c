// Prints a function's inputs and outputs, and finds an input by its name.

#include <assert.h>
#include <stdio.h>

#include "trunnion.h"

static void print(trunnion_port_info port) {
  printf("%s:%d", port.name, port.element_type == TRUNNION_F32);
  for (int64_t axis = 0; axis < port.rank; axis++) {
    const char *name = port.dimension_names[axis];
    printf(",%d%s", (int)port.shape[axis], name ? name : "");
  }
  printf(" ");
}

static void print_error(trunnion_error *error) {
  assert(error);
  printf("\n%s", trunnion_error_get_message(error));
  trunnion_error_free(error);
}

int main(int argc, char **argv) {
  trunnion_model *model;
  trunnion_function *function;
  trunnion_port_info port;
  size_t index;
  assert(!trunnion_model_open(argv[argc - 1], NULL, NULL, 0, &model));
  assert(!trunnion_model_function(model, "main", &function));
  assert(!trunnion_function_find_input(function, "right", &index) && index == 1);
  assert(!trunnion_function_get_input(function, index, &port));
  print(port);
  assert(!trunnion_function_get_output(function, 0, &port));
  print(port);
  print_error(trunnion_function_get_output(function, 1, &port));
  print_error(trunnion_function_find_input(function, "rite", &index));
  trunnion_function_free(function);
  trunnion_model_free(model);
  return 0;
}
