// Recovers from a kernel's fault, and calls an inherited model in a forked child.

#define _POSIX_C_SOURCE 200809L

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "trunnion.h"

static trunnion_device *device;
static trunnion_function *divide;

// Divides 42 by a number.
static trunnion_error *call(int divisor, int *quotient) {
  size_t shape[] = {1};
  int numbers[] = {42, divisor};
  trunnion_tensor *inputs[2], *output;
  for (int i = 0; i < 2; i++) {
    assert(!trunnion_tensor_new(device, TRUNNION_I32, shape, 1, &numbers[i], 4, &inputs[i]));
  }
  trunnion_error *error = trunnion_function_call(divide, inputs, 2, &output, 1);
  if (!error) {
    assert(!trunnion_tensor_read(output, quotient, 4));
    trunnion_tensor_free(output);
  }
  trunnion_tensor_free(inputs[0]);
  trunnion_tensor_free(inputs[1]);
  return error;
}

static void fault_and_recover(int divisor) {
  int quotient;
  trunnion_error *error = call(0, &quotient);
  assert(trunnion_error_get_kind(error) == TRUNNION_FAILED);
  assert(strstr(trunnion_error_get_message(error), "\"divide_dispatch_0"));
  trunnion_error_free(error);
  assert(!call(divisor, &quotient));
  printf("%d\n", quotient);
  fflush(stdout);
}

int main(int count, char **arguments) {
  trunnion_model *model;
  int status;
  assert(count == 2 && !trunnion_recover_from_kernel_faults());
  assert(!trunnion_device_open("local-task", &device));
  assert(!trunnion_model_open(arguments[1], device, NULL, 0, &model));
  assert(!trunnion_model_function(model, "divide", &divide));
  fault_and_recover(2);
  pid_t child = fork();
  if (child == 0) {
    alarm(120);
    fault_and_recover(3);
  } else {
    assert(wait(&status) == child && status == 0);
    fault_and_recover(6);
  }
  trunnion_function_free(divide);
  trunnion_model_free(model);
  trunnion_device_free(device);
  // A child leaks its parent's thread pool on purpose, so it skips the leak check.
  if (child == 0) _exit(0);
}
