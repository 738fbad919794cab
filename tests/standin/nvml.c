// A stand-in for libnvidia-ml, for tests with no GPU. It knows the stand-in libcupti's one device, whose memory clock
// it does not support. It shows nothing about real hardware.
#include <stdint.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, SM_CLOCK = 1, IDLE = 1, POWER_CAP = 4 };

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  return *device = "", strcmp(uuid, "GPU-ab000000-0000-0000-0000-0000000000cd") ? NOT_FOUND : 0;
}

int nvmlDeviceGetUtilizationRates(void* device, unsigned rates[2]) { return rates[0] = 75, rates[1] = 50, 0; }
// The version, then the total, reserved, free and used bytes.
int nvmlDeviceGetMemoryInfo_v2(void* device, uint64_t info[5]) { return info[1] = 8000, info[4] = 3000, 0; }
int nvmlDeviceGetPowerUsage(void* device, unsigned* milliwatts) { return *milliwatts = 350500, 0; }
int nvmlDeviceGetTemperature(void* device, int sensor, unsigned* celsius) { return *celsius = 61, 0; }
int nvmlDeviceGetClockInfo(void* device, int clock, unsigned* mhz) { return *mhz = 1980, clock == SM_CLOCK ? 0 : NOT_SUPPORTED; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void* device, uint64_t* reasons) { return *reasons = IDLE | POWER_CAP, 0; }
