/* Tripwires are stubs for driver functions whose parameters are unknown. Also included by
 * assembly. */
#pragma once

#define TRIPWIRE_COUNT 512
#define TRIPWIRE_SIZE 16

#ifndef __ASSEMBLER__
/* An array of code. Each stub calls tripwire_spring, and jumps to the function that it returns,
 * with the program's arguments and return address untouched. */
extern const char tripwires[];

void *tripwire_spring(unsigned index);
#endif
