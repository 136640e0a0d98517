// What the header promises. Takes the module of c.rs and its weights, and leaks if given more.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trunnion.h"

#define REQUIRE(holds) ((holds) ? (void)0 : fail(__LINE__, #holds))
#define OK(call) expect(__LINE__, call, TRUNNION_OK, "")
#define FAILS(call, kind, words) expect(__LINE__, call, TRUNNION_##kind, words)
#define REFUSED(call, words) FAILS(call, INVALID_ARGUMENT, words)

static void fail(int line, const char *what) {
  fprintf(stderr, "line %d: %s\n", line, what);
  exit(1);
}

static void expect(int line, trunnion_error *error, trunnion_error_kind kind, const char *words) {
  const char *message = trunnion_error_get_message(error);
  if (trunnion_error_get_kind(error) != kind || !strstr(message, words)) {
    fail(line, error ? message : "no error");
  }
  trunnion_error_free(error);
}

static const size_t FOUR[] = {4};
static trunnion_device *device;
static trunnion_function *scale;

static trunnion_tensor *four_of(float value) {
  float values[] = {value, value, value, value};
  trunnion_tensor *tensor;
  OK(trunnion_tensor_new(device, TRUNNION_F32, FOUR, 1, values, sizeof values, &tensor));
  return tensor;
}

// The weights are 1, 2, 3 and 4.
static void require_scaled(trunnion_tensor *tensor, float by) {
  float got[4];
  OK(trunnion_tensor_read(tensor, got, sizeof got));
  REQUIRE(got[0] == by && got[1] == 2 * by && got[2] == 3 * by && got[3] == 4 * by);
}

static void *call_with_new_values(void *first) {
  trunnion_tensor *x = four_of(0), *outputs[2];
  for (float by = *(float *)first; by < *(float *)first + 20; by++) {
    float values[] = {by, by, by, by};
    OK(trunnion_tensor_write(x, values, sizeof values));
    OK(trunnion_function_call(scale, &x, 1, outputs, 2));
    require_scaled(outputs[0], by);
    int32_t whole[4];
    trunnion_tensor_info info;
    OK(trunnion_tensor_get_info(outputs[1], &info));
    REQUIRE(info.element_type == TRUNNION_I32 && info.size == sizeof whole);
    REQUIRE(info.rank == 1 && info.shape[0] == 4);
    OK(trunnion_tensor_read(outputs[1], whole, sizeof whole));
    REQUIRE(whole[3] == (int32_t)by);
    trunnion_tensor_free(outputs[0]);
    trunnion_tensor_free(outputs[1]);
  }
  trunnion_tensor_free(x);
  return NULL;
}

static void threads_share_a_function(void) {
  float firsts[] = {0, 100};
  pthread_t other;
  REQUIRE(!pthread_create(&other, NULL, call_with_new_values, &firsts[0]));
  call_with_new_values(&firsts[1]);
  REQUIRE(!pthread_join(other, NULL));
}

static void devices_are_refused(void) {
  trunnion_device *other = device;
  const char *name;
  FAILS(trunnion_device_open("abacus", &other), NOT_FOUND, "abacus");
  REQUIRE(!other);
  REFUSED(trunnion_device_open(NULL, &other), "`name`");
  REFUSED(trunnion_device_open("\xff", &other), "UTF-8");
  REFUSED(trunnion_device_open("cpu", NULL), "`device`");
  REFUSED(trunnion_device_get_name(NULL, &name), "`device`");
  REFUSED(trunnion_device_get_name(device, NULL), "`name`");
  REFUSED(trunnion_model_device(NULL, &other), "`model`");
}

static void models_are_refused(const char *path, const char *weights) {
  trunnion_model *model;
  trunnion_parameters no_path = {"model", NULL}, no_scope = {NULL, weights};
  REFUSED(trunnion_model_open(NULL, device, NULL, 0, &model), "`path`");
  REFUSED(trunnion_model_open(path, device, NULL, 0, NULL), "`model`");
  REFUSED(trunnion_model_open(path, device, NULL, 1, &model), "`parameters`");
  REFUSED(trunnion_model_open(path, device, &no_path, 1, &model), "`parameters.path`");
  FAILS(trunnion_model_open(path, device, &no_scope, 1, &model), NOT_FOUND, "\"model\"");
  FAILS(trunnion_model_open("absent.vmfb", device, NULL, 0, &model), IO, "absent.vmfb");
  FAILS(trunnion_model_open(weights, device, NULL, 0, &model), INVALID_DATA, weights);
  FAILS(trunnion_model_from_bytes(NULL, 0, device, NULL, 0, &model), INVALID_DATA, "");
  REFUSED(trunnion_model_from_bytes(NULL, 9, device, NULL, 0, &model), "`data`");
  REQUIRE(!model);
}

static void copy_file(const char *from, const char *to) {
  FILE *source = fopen(from, "rb"), *target = fopen(to, "wb");
  REQUIRE(source && target);
  for (int byte; (byte = fgetc(source)) != EOF;) fputc(byte, target);
  REQUIRE(!fclose(source) && !fclose(target));
}

static void require_scales_and_free(trunnion_model *model) {
  trunnion_function *function;
  trunnion_tensor *x = four_of(2), *outputs[2];
  OK(trunnion_model_function(model, "scale", &function));
  OK(trunnion_function_call(function, &x, 1, outputs, 2));
  require_scaled(outputs[0], 2);
  trunnion_tensor_free(outputs[0]);
  trunnion_tensor_free(outputs[1]);
  trunnion_tensor_free(x);
  trunnion_function_free(function);
  trunnion_model_free(model);
}

static void files_are_read_unless_mapping_is_asked_for(const char *path, const char *weights) {
  trunnion_model *model;
  trunnion_parameters copied = {"model", "copied.safetensors"};
  copy_file(path, "copied.vmfb");
  copy_file(weights, copied.path);
  OK(trunnion_model_map("copied.vmfb", device, &copied, 1, &model));
  require_scales_and_free(model);
  OK(trunnion_model_open("copied.vmfb", device, &copied, 1, &model));
  copy_file("/dev/null", "copied.vmfb");
  copy_file("/dev/null", copied.path);
  require_scales_and_free(model);
}

static void tensors_are_refused(void) {
  trunnion_tensor *x = four_of(1), *made = x;
  trunnion_tensor_info info;
  float data[4] = {0};
  const size_t huge[] = {SIZE_MAX, 2}, none[] = {0};
  REFUSED(trunnion_tensor_new(NULL, TRUNNION_F32, FOUR, 1, data, 16, &made), "`device`");
  REQUIRE(!made);
  REFUSED(trunnion_tensor_new(device, 0, FOUR, 1, data, 16, &made), "no element type");
  REFUSED(trunnion_tensor_new(device, 0x77000020, FOUR, 1, data, 16, &made), "0x77000020");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, NULL, 1, data, 16, &made), "`shape`");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, FOUR, SIZE_MAX, data, 16, &made), "`shape`");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, huge, 2, data, 16, &made), "");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, FOUR, 1, NULL, 16, &made), "`data`");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, FOUR, 1, data, 4, &made), "takes 16 bytes");
  REFUSED(trunnion_tensor_new(device, TRUNNION_F32, FOUR, 1, data, 16, NULL), "`tensor`");
  FAILS(trunnion_tensor_from_npy(device, data, 16, &made), INVALID_DATA, "");
  REFUSED(trunnion_tensor_from_npy(device, NULL, 16, &made), "`data`");
  REFUSED(trunnion_tensor_get_info(NULL, &info), "`tensor`");
  REFUSED(trunnion_tensor_get_info(x, NULL), "`info`");
  REFUSED(trunnion_tensor_read(NULL, data, 16), "`tensor`");
  REFUSED(trunnion_tensor_read(x, NULL, 16), "`data`");
  REFUSED(trunnion_tensor_read(x, data, 17), "16 bytes");
  REFUSED(trunnion_tensor_write(NULL, data, 16), "`tensor`");
  REFUSED(trunnion_tensor_write(x, NULL, 16), "`data`");
  REFUSED(trunnion_tensor_write(x, data, 12), "16 bytes");
  trunnion_tensor_free(x);

  OK(trunnion_tensor_new(device, TRUNNION_F32, none, 1, NULL, 0, &made));
  OK(trunnion_tensor_read(made, NULL, 0));
  trunnion_tensor_free(made);
}

static void calls_are_refused(void) {
  trunnion_tensor *x = four_of(1), *absent = NULL, *scalar, *outputs[2] = {x, x};
  trunnion_function_info info;
  float one = 1;
  OK(trunnion_tensor_new(device, TRUNNION_F32, NULL, 0, &one, sizeof one, &scalar));
  REFUSED(trunnion_function_call(scale, &scalar, 1, outputs, 2), "4xf32");
  REQUIRE(!outputs[0] && !outputs[1]);
  REFUSED(trunnion_function_call(NULL, &x, 1, outputs, 2), "`function`");
  REFUSED(trunnion_function_call(scale, NULL, 1, outputs, 2), "`inputs`");
  REFUSED(trunnion_function_call(scale, NULL, 0, outputs, 2), "takes 1");
  REFUSED(trunnion_function_call(scale, &absent, 1, outputs, 2), "`inputs[0]`");
  REFUSED(trunnion_function_call(scale, &x, 1, NULL, 2), "`outputs`");
  REFUSED(trunnion_function_call(scale, &x, 1, outputs, 1), "gives 2");
  REFUSED(trunnion_function_get_info(NULL, &info), "`function`");
  REFUSED(trunnion_function_get_info(scale, NULL), "`info`");
  trunnion_tensor_free(scalar);
  trunnion_tensor_free(x);
}

static trunnion_model *load_from_memory(const char *path, const char *weights) {
  FILE *file = fopen(path, "rb");
  char *contents = malloc(1 << 20);
  REQUIRE(file && contents);
  size_t size = fread(contents, 1, 1 << 20, file);
  trunnion_parameters parameters = {"model", weights};
  trunnion_model *model;
  OK(trunnion_model_from_bytes(contents, size, NULL, &parameters, 1, &model));
  free(contents);
  fclose(file);
  return model;
}

static void options_reach_the_device(void) {
  trunnion_device_options *options;
  trunnion_device *opened;
  OK(trunnion_device_options_new(&options));
  OK(trunnion_device_options_set_threads(options, 2000));
  OK(trunnion_device_options_set_move_workers(options, false));
  OK(trunnion_device_options_set_cache_dir(options, ""));
  OK(trunnion_device_options_set_cuda_rewrite(options, false));
  OK(trunnion_device_options_set_cuda_programmatic_edges(options, false));
  REFUSED(trunnion_device_options_set_cache_dir(options, NULL), "`directory`");
  REFUSED(trunnion_device_options_set_threads(NULL, 1), "`options`");
  REFUSED(trunnion_device_open_with("cpu", options, &opened), "2000 threads");
  OK(trunnion_device_options_set_threads(options, 2));
  OK(trunnion_device_open_with("cpu", options, &opened));
  trunnion_device_options_free(options);
  trunnion_device_free(opened);
  REQUIRE(trunnion_error_get_vendor_status(NULL) == 0);
}

int main(int argc, char **argv) {
  REQUIRE(argc >= 3);
  trunnion_model *model = load_from_memory(argv[1], argv[2]);
  OK(trunnion_model_device(model, &device));
  FAILS(trunnion_model_function(model, "shift", &scale), NOT_FOUND, "scale(4xf32)");
  REFUSED(trunnion_model_function(NULL, NULL, &scale), "`model`");
  OK(trunnion_model_function(model, NULL, &scale));
  trunnion_model_free(model);

  threads_share_a_function();
  devices_are_refused();
  options_reach_the_device();
  models_are_refused(argv[1], argv[2]);
  files_are_read_unless_mapping_is_asked_for(argv[1], argv[2]);
  tensors_are_refused();
  calls_are_refused();
  for (int leaks = 0; argc > 3 && leaks < 10; leaks++) four_of(0);

  trunnion_function_info info;
  OK(trunnion_function_get_info(scale, &info));
  printf("%s %s %zu %zu\n", trunnion_version(), info.signature, info.input_count, info.output_count);

  // One array serves for both, and an output outlives all else.
  trunnion_tensor *x = four_of(3), *tensors[2] = {x, NULL};
  OK(trunnion_function_call(scale, tensors, 1, tensors, 2));
  trunnion_device_free(device);
  trunnion_function_free(scale);
  trunnion_tensor_free(x);
  trunnion_tensor_free(tensors[1]);
  require_scaled(tensors[0], 3);
  trunnion_tensor_free(tensors[0]);

  trunnion_tensor_free(NULL);
  trunnion_function_free(NULL);
  trunnion_model_free(NULL);
  trunnion_device_free(NULL);
  return 0;
}
