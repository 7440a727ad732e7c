// Answers as NVML would for one hot GPU that two others share. It lacks the call for the clock, and
// refuses that for the temperature.

#include <cstdint>
#include <cstring>

// NOLINTBEGIN(readability-identifier-naming): these are NVIDIA's names
extern "C" {

int nvmlInit_v2() { return 0; }

const char* nvmlErrorString(int /*status*/) { return "Not Found"; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** /*gpu*/) {
  return std::strcmp(address, "00000000:3b:00.0") == 0 ? 0 : 6;
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::strncpy(text, "580.1", size);
  return 0;
}

int nvmlDeviceGetPowerUsage(void* /*gpu*/, unsigned* milliwatts) {
  *milliwatts = 312500;
  return 0;
}

int nvmlDeviceGetMemoryInfo(void* /*gpu*/, uint64_t* total_free_used) {
  total_free_used[2] = uint64_t{5} << 30;
  return 0;
}

int nvmlDeviceGetTemperature(void* /*gpu*/, int /*sensor*/, unsigned* /*degrees*/) { return 3; }

int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*gpu*/, uint64_t* reasons) {
  *reasons = 0x21;  // idle, which is no throttle, and heat
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void* /*gpu*/, unsigned* count, void* /*list*/) {
  *count = 3;
  return 7;
}
}
// NOLINTEND(readability-identifier-naming)
