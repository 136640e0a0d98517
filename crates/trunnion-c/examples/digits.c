// Classifies a handwritten digit:
//   digits models/digits/digits.vmfb models/digits/seven.npy [DEVICE]

#include <stdio.h>
#include <stdlib.h>

#include "trunnion.h"

static void check(trunnion_error *error) {
  if (error) {
    fprintf(stderr, "error: %s\n", trunnion_error_get_message(error));
    trunnion_error_free(error);
    exit(1);
  }
}

int main(int argc, char **argv) {
  FILE *file = argc == 3 || argc == 4 ? fopen(argv[2], "rb") : NULL;
  if (!file) {
    fprintf(stderr, "usage: %s MODEL.vmfb IMAGE.npy [DEVICE]\n", argv[0]);
    return 2;
  }
  char npy[4096];
  size_t npy_size = fread(npy, 1, sizeof npy, file);
  fclose(file);

  // With a null device, trunnion opens the best device that can run the model.
  trunnion_device *device = NULL;
  if (argc == 4) check(trunnion_device_open(argv[3], &device));
  trunnion_model *model;
  check(trunnion_model_open(argv[1], device, NULL, 0, &model));
  if (!device) check(trunnion_model_device(model, &device));
  trunnion_function *classify;
  check(trunnion_model_function(model, "main", &classify));

  trunnion_tensor *image, *output;
  check(trunnion_tensor_from_npy(device, npy, npy_size, &image));
  check(trunnion_function_call(classify, &image, 1, &output, 1));
  float scores[10];
  check(trunnion_tensor_read(output, scores, sizeof scores));

  int best = 0;
  for (int digit = 1; digit < 10; digit++) {
    if (scores[digit] > scores[best]) best = digit;
  }
  const char *name;
  check(trunnion_device_get_name(device, &name));
  printf("%d, with probability %.2f, on %s\n", best, scores[best], name);

  trunnion_tensor_free(output);
  trunnion_tensor_free(image);
  trunnion_function_free(classify);
  trunnion_model_free(model);
  trunnion_device_free(device);
  return 0;
}
