/* The state that translated code leaves in the CPU itself, and the way back to native code. */
#pragma once
#include "arch.h"

#define FIRST_16 "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

bool has_sve(void);
/* The layout is that of a signal frame. */
void save_sve(uint8_t *state);
void restore_sve(const uint8_t *state);
_Noreturn void go_native(struct context *context);
