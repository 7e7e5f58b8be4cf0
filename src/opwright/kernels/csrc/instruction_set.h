// The kernels, once for each instruction set. setup.py compiles vectorised.cpp for each.
#pragma once

#include "masked/job.h"

namespace opwright {

struct InstructionSet {
  void (*masked)(const masked::Job&);
};

extern const InstructionSet baseline;
#if defined(__x86_64__)
extern const InstructionSet avx2, avx512;
#endif

}  // namespace opwright
