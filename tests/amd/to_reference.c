/* Preloaded, so that the provider computes on MIGraphX's CPU reference target when it asks for the GPU. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(name) ((int (*)())dlsym(dlopen("libmigraphx_c.so.3", RTLD_NOW), #name))

int migraphx_target_create(void **target) { return REAL(migraphx_target_create)(target, "ref"); }

/* That target has no streams. */
int migraphx_program_run_async(void **outputs, void *program, void *inputs) {
  return REAL(migraphx_program_run)(outputs, program, inputs);
}

/* Each partition is kept in the folder $PARTITIONS, for the GPU compiler to try. */
int migraphx_parse_onnx_buffer(void **program, const void *graph, size_t size, void *options) {
  static int count;
  if (getenv("PARTITIONS")) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.onnx", getenv("PARTITIONS"), count++);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(graph, 1, size, file) != size || fclose(file)) abort();
  }
  return REAL(migraphx_parse_onnx_buffer)(program, graph, size, options);
}

/* One thread for each kernel: those of the reference TopK share a buffer, and spoil the result. */
int get_nprocs(void) { return 1; }
