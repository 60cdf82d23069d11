/* In place of MIOpen and hipRTC under MIGraphX's GPU compiler: every problem has one solution, and every
   kernel compiles to one byte. What those libraries would refuse is therefore not seen. */
#include <stddef.h>

static char opaque[64];

static int make(void **handle) { *handle = opaque; return 0; }
static int answer(size_t *place, size_t value) { *place = value; return 0; }

int hiprtcGetCodeSize(void *program, size_t *size) { return answer(size, 1); }
int hiprtcGetProgramLogSize(void *program, size_t *size) { return answer(size, 0); }
const char *hiprtcGetErrorString(void) { return "the stand-in refuses"; }

int miopenCreateOpActivationForward(void *plan, void **step) { return make(step); }
int miopenCreateOpBiasForward(void *plan, void **step) { return make(step); }
int miopenCreateOpConvForward(void *plan, void **step) { return make(step); }
int miopenLoadSolution(void **solution) { return make(solution); }
int miopenGetSolutionSize(void *solution, size_t *size) { return answer(size, 1); }
int miopenGetSolutionWorkspaceSize(void *solution, size_t *size) { return answer(size, 0); }
int miopenFindSolutions(void *handle, void *problem, void *options, void **solutions, size_t *count) {
  return make(solutions) | answer(count, 1);
}
int miopenConvolutionForwardGetWorkSpaceSize(void *handle, void *w, void *x, void *how, void *y, size_t *size) {
  return answer(size, 0);
}
