/* Translated code keeps R10 and R11, which compilers use last and no instruction uses unnamed.
 *
 * The guest's values stay in the context, and are loaded for an instruction that may name them.
 * Code that records needs both back at once. Other code leaves them lent until it has a use for
 * them, so a loop that names them pays nothing, and neither does a call that does not.
 */
#include "assembler.h"

uint16_t arch_lendable(const struct context *context) { return is_recording(context) ? 0 : KEPT; }

void arch_emit_lending(struct builder *builder, uint16_t lent) {
    for (int reg = R10; reg <= R11; reg++) {
        if ((builder->lent & ~lent) >> reg & 1) emit_spill(builder, reg);
        if ((lent & ~builder->lent) >> reg & 1) emit_unspill(builder, reg);
    }
    builder->lent = lent;
}

uint16_t emit_lend(struct builder *builder, uint16_t mentions) {
    if (!is_recording(builder->context)) {
        arch_emit_lending(builder, builder->lent | (mentions & KEPT));
        return 0;
    }
    if (mentions >> SCRATCH & 1) emit_unspill(builder, SCRATCH);
    if (!(mentions >> CURSOR & 1)) return 0;
    emit_store(builder, absolute(&builder->context->cursor), CURSOR);
    emit_unspill(builder, CURSOR);
    return CURSOR_PARKED;
}

void emit_take_back(struct builder *builder, uint16_t mentions, bool changed) {
    if (!is_recording(builder->context)) return;
    if (changed && mentions >> SCRATCH & 1) emit_spill(builder, SCRATCH);
    if (!(mentions >> CURSOR & 1)) return;
    if (changed) emit_spill(builder, CURSOR);
    emit_load(builder, CURSOR, absolute(&builder->context->cursor));
}
