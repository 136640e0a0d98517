// Prints an input and a result after a plain call, and after a call that donates the input.

#include <stdio.h>
#include <stdlib.h>

#include "trunnion.h"

static void check(trunnion_error *error) {
  if (error) {
    fprintf(stderr, "%s\n", trunnion_error_get_message(error));
    exit(1);
  }
}

static void print_last(trunnion_tensor *tensor) {
  float values[4];
  check(trunnion_tensor_read(tensor, values, sizeof values));
  printf("%g ", values[3]);
}

int main(int argc, char **argv) {
  trunnion_model *model;
  trunnion_device *device;
  trunnion_function *update;
  check(trunnion_model_open(argv[argc - 1], NULL, NULL, 0, &model));
  check(trunnion_model_device(model, &device));
  check(trunnion_model_function(model, NULL, &update));

  size_t shapes[] = {2, 4};
  float part[] = {7, 8}, cache[] = {1, 2, 3, 4};
  trunnion_tensor *inputs[2], *output;
  check(trunnion_tensor_new(device, TRUNNION_F32, &shapes[0], 1, part, sizeof part, &inputs[0]));
  check(trunnion_tensor_new(device, TRUNNION_F32, &shapes[1], 1, cache, sizeof cache, &inputs[1]));
  for (int donates = 0; donates < 2; donates++) {
    bool donated[] = {false, donates};
    check(trunnion_function_call_donating(update, inputs, donated, 2, &output, 1));
    print_last(inputs[1]);
    print_last(output);
    trunnion_tensor_free(output);
  }

  trunnion_tensor_free(inputs[0]);
  trunnion_tensor_free(inputs[1]);
  trunnion_function_free(update);
  trunnion_device_free(device);
  trunnion_model_free(model);
  return 0;
}
