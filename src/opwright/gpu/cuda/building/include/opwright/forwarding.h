// Each function of CUDA's runtime hands its arguments to Python. All of them are passed as integers are.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>

using Word = uint64_t;
// It gives the result, or this if a launch has been stopped. The host's code is then left at once.
constexpr int64_t STOPPED = -1;

// Python's function is found by its address. It is told which library calls it.
static int64_t forward(const char* name, const Word* arguments) {
  using Runtime = int64_t (*)(const char* name, const Word* arguments, const char* library);
  static const auto runtime = reinterpret_cast<Runtime>(std::strtoull(std::getenv("OPWRIGHT_RUNTIME"), nullptr, 10));
  Dl_info own;
  dladdr(reinterpret_cast<void*>(&forward), &own);
  int64_t result = runtime(name, arguments, own.dli_fname);
  if (result == STOPPED) throw std::runtime_error("the simulated GPU has stopped this call");
  return result;
}

#define SIX(type, x) type x##0, type x##1, type x##2, type x##3, type x##4, type x##5
#define ALL(type) SIX(type, a), SIX(type, b), SIX(type, c), SIX(type, d)
#define FORWARD(name)                                                        \
  extern "C" __attribute__((visibility("hidden"))) int64_t name(ALL(Word)) { \
    const Word arguments[] = {ALL()};                                        \
    return forward(#name, arguments);                                        \
  }
