#include "instruction_set.h"
#include "masked/kernels.h"

namespace opwright {

const InstructionSet INSTRUCTION_SET = {masked::run};

}  // namespace opwright
