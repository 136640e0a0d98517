// Calls a model with an input that depends on this process's rank, and prints the result.

#include <stdio.h>
#include <stdlib.h>

#include "trunnion.h"

#define OK(call) \
  if ((error = call)) return fprintf(stderr, "%s\n", trunnion_error_get_message(error)), 1

int main(int argc, char **argv) {
  trunnion_error *error;
  trunnion_model *model;
  trunnion_device *device;
  trunnion_function *sum;
  OK(trunnion_model_open(argv[argc - 1], NULL, NULL, 0, &model));
  OK(trunnion_model_device(model, &device));
  OK(trunnion_model_function(model, NULL, &sum));

  size_t len = 2;
  float rank = atof(getenv("OMPI_COMM_WORLD_RANK"));
  float values[] = {rank + 1, 10 * (rank + 1)};
  trunnion_tensor *input, *output;
  OK(trunnion_tensor_new(device, TRUNNION_F32, &len, 1, values, sizeof values, &input));
  OK(trunnion_function_call(sum, &input, 1, &output, 1));
  OK(trunnion_tensor_read(output, values, sizeof values));
  printf("%g %g\n", values[0], values[1]);
  return 0;
}
