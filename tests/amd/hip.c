/* In place of libamdhip64: one gfx1100 whose memory is the host's. Copies work, and kernels do nothing. */
#include <stdlib.h>
#include <string.h>

#define SUCCESS 0
#define INVALID_DEVICE 101
#define PUT(type, offset, value) (*(type *)(properties + (offset)) = (value))

static const size_t MEMORY = (size_t)16 << 30;
static char opaque[64];

static int allocate(void **place, size_t size) {
  if (posix_memalign(place, 256, size + 1)) return 2;
  memset(*place, 0, size);
  return SUCCESS;
}
static int copy(void *to, const void *from, size_t size) { memmove(to, from, size); return SUCCESS; }
static int make(void **handle) { *handle = opaque; return SUCCESS; }
static int answer(int *place, int value) { *place = value; return SUCCESS; }

int hipMalloc(void **place, size_t size) { return allocate(place, size); }
int hipHostMalloc(void **place, size_t size) { return allocate(place, size); }
int hipFree(void *block) { free(block); return SUCCESS; }
int hipHostFree(void *block) { return hipFree(block); }
int hipMemcpy(void *to, const void *from, size_t size) { return copy(to, from, size); }
int hipMemcpyAsync(void *to, const void *from, size_t size) { return copy(to, from, size); }
int hipMemcpyWithStream(void *to, const void *from, size_t size) { return copy(to, from, size); }
int hipMemGetInfo(size_t *unused, size_t *total) { *unused = *total = MEMORY; return SUCCESS; }

int hipGetDeviceCount(int *count) { return answer(count, 1); }
int hipGetDevice(int *device) { return answer(device, 0); }
int hipSetDevice(int device) { return device ? INVALID_DEVICE : SUCCESS; }
int hipDeviceGetAttribute(int *value) { return answer(value, 32); }
int hipRuntimeGetVersion(int *version) { return answer(version, 70200000); }
const char *hipGetErrorName(void) { return "hipErrorStandIn"; }
const char *hipGetErrorString(void) { return "the stand-in refuses"; }

int hipStreamCreateWithFlags(void **stream) { return make(stream); }
int hipEventCreate(void **event) { return make(event); }
int hipEventCreateWithFlags(void **event) { return make(event); }
int hipLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return SUCCESS; }
void *__hipRegisterFatBinary(void) { return opaque; }

/* By the offsets of hipDeviceProp_tR0600. */
int hipGetDevicePropertiesR0600(char *properties) {
  memset(properties, 0, 1472);
  strcpy(properties, "Stand-in GPU");
  PUT(size_t, 288, MEMORY);
  PUT(size_t, 296, 1 << 16); /* shared memory */
  PUT(int, 308, 32);         /* warp size */
  for (int at = 320; at < 336; at += 4) PUT(int, at, 1024);    /* threads of a block */
  for (int at = 336; at < 348; at += 4) PUT(int, at, 1 << 30); /* blocks of a grid */
  PUT(int, 360, 11); /* major */
  PUT(int, 388, 48); /* multiprocessors */
  strcpy(properties + 1160, getenv("STAND_IN_GFX") ? getenv("STAND_IN_GFX") : "gfx1100");
  return SUCCESS;
}
