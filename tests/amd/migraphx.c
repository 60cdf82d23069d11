/* In place of libmigraphx_c: it compiles, saves and loads an empty program, and cannot run one.
   A name in the graph makes it misbehave as the real one can. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUCCESS 0
#define FAILURE 4
#define MENTIONS(word) memmem(graph, size, word, strlen(word))

static char opaque[64];

static int make(void **handle) { *handle = opaque; return SUCCESS; }

/* Tests count the compilations in the file $STAND_IN_DIARY. */
static void write_down(const char *graph, size_t size) {
  FILE *diary = getenv("STAND_IN_DIARY") ? fopen(getenv("STAND_IN_DIARY"), "a") : NULL;
  if (!diary) return;
  if (MENTIONS("Conv")) fputs("compiled\n", diary);
  fclose(diary);
}

int migraphx_parse_onnx_buffer(void **program, const char *graph, size_t size) {
  if (MENTIONS("stand_in_crashes")) raise(SIGSEGV);
  while (MENTIONS("stand_in_hangs")) pause();
  if (MENTIONS("stand_in_refuses")) {
    fputs("migraphx_parse_onnx_buffer: Error: parser.cpp:1: the stand-in refuses this graph\n", stderr);
    return FAILURE;
  }
  write_down(graph, size);
  return make(program);
}

int migraphx_save(void *program, const char *path) {
  FILE *file = fopen(path, "w");
  return file && fputs("program", file) >= 0 && !fclose(file) ? SUCCESS : FAILURE;
}
int migraphx_load(void **program, const char *path) { return access(path, R_OK) ? FAILURE : make(program); }

int migraphx_program_get_output_shapes(void **shapes) { return make(shapes); }
int migraphx_program_get_parameter_shapes(void **shapes) { return make(shapes); }
/* The provider reads one output's name for each shape, so any more would run past the end of its list. */
int migraphx_shapes_size(size_t *count) { *count = 0; return SUCCESS; }
int migraphx_program_parameter_shapes_size(size_t *count) { *count = 0; return SUCCESS; }
int migraphx_program_run_async(void) { return FAILURE; }
