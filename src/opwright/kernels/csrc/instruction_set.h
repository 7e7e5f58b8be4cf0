// The kernels, once for each instruction set. setup.py compiles vectorised.cpp for each.
#pragma once

#include "masked/job.h"
#include "quant/jobs.h"

namespace opwright {

struct InstructionSet {
  void (*masked)(const masked::Job&);
  void (*affine)(const quant::Affine&, int threads);
  void (*add)(const quant::Add&, int threads);
  void (*quantize)(const quant::Conversion&, int threads);
  void (*dequantize)(const quant::Conversion&, int threads);
  void (*pool)(const quant::Pool&, int threads);
  void (*quantize_rows)(const quant::Rows&, int threads);
  void (*attention)(const quant::Attention&, int threads);
  void (*product)(const quant::Product&, int threads);
  // How many output channels `product` takes at once. It is 0 where there is no such kernel.
  int panel;
};

extern const InstructionSet baseline;
#if defined(__x86_64__)
extern const InstructionSet avx2, avx512;
#endif

}  // namespace opwright
