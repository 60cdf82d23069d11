/* In place of libamdhip64: one gfx1100 whose memory is the host's. Copies work, and kernels do nothing. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SUCCESS 0
#define INVALID_DEVICE 101
#define PUT(type, offset, value) (*(type *)(properties + (offset)) = (value))

static const size_t MEMORY = (size_t)16 << 30;
static char opaque[64];

/* MIGraphX asks whether an address is the device's, so all of those come from one range, and none twice. */
static char *range;
static _Atomic size_t taken;

__attribute__((constructor)) static void reserve(void) {
  range = mmap(NULL, 4 * MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}
static int allocate(void **place, size_t size) {
  size_t length = size / 256 * 256 + 256, end = taken += length;
  if (range == MAP_FAILED || end > 4 * MEMORY) return 2;
  *place = range + end - length;
  return SUCCESS;
}
static int copy(void *to, const void *from, size_t size) { memmove(to, from, size); return SUCCESS; }
static int make(void **handle) { *handle = opaque; return SUCCESS; }
static int answer(int *place, int value) { *place = value; return SUCCESS; }

int hipMalloc(void **place, size_t size) { return allocate(place, size); }
int hipHostMalloc(void **place, size_t size) { return allocate(place, size); }
int hipHostGetDevicePointer(void **device, void *host) { *device = host; return SUCCESS; }
int hipPointerGetAttributes(int *kind, char *at) { return answer(kind, at >= range && at < range + taken ? 2 : 1); }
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
int hipEventElapsedTime(float *milliseconds) { *milliseconds = 1; return SUCCESS; }
int hipModuleLoadData(void **module) { return make(module); }
int hipModuleGetFunction(void **kernel) { return make(kernel); }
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
  PUT(int, 624, 2048); /* threads of each */
  strcpy(properties + 1160, getenv("STAND_IN_GFX") ? getenv("STAND_IN_GFX") : "gfx1100");
  return SUCCESS;
}
