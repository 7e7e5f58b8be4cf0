#include "instruction_set.h"
#include "masked/kernels.h"
#include "quant/attention.h"
#include "quant/elementwise.h"
#include "quant/pool.h"
#include "quant/product.h"

namespace opwright {

const InstructionSet INSTRUCTION_SET = {
    masked::run, quant::affine,        quant::add,       quant::quantize, quant::dequantize,
    quant::pool, quant::quantize_rows, quant::attention, quant::product,  quant::kPanel};

}  // namespace opwright
