#include "instruction_set.h"
#include "masked/kernels.h"
#include "quant/elementwise.h"
#include "quant/pool.h"

namespace opwright {

const InstructionSet INSTRUCTION_SET = {masked::run,     quant::affine,     quant::add,
                                        quant::quantize, quant::dequantize, quant::pool};

}  // namespace opwright
