/* What the measuring process needs in order to give every test the same starting state. */
#include <stdint.h>

/* Turns address randomisation off for programs that this thread starts, where that is allowed.
   Returns the value to give to steady_restore_personality. */
int steady_fix_addresses(void);
void steady_restore_personality(int personality);

void steady_die_with_parent(void);

/* Forks once for each pair of descriptors received on `channel`. The child returns 1, with the
   first in the channel's place. The parent writes the child's pid to the second, and its wait
   status after the next fork. It returns 0 when the other side hangs up. */
int steady_serve_forks(int channel, uintptr_t before_fork);

/* Call the first in a fork server, and the second at the end of each fork. Later forks then copy
   ahead the pages that the first one wrote to. That moves page faults out of their work. */
void steady_learn_written_pages(void);
void steady_note_written_pages(void);

/* Between entering a zone and leaving it, new objects get addresses that follow from its key and
   the layout. Key 0 suspends the outer zone. The first two return whether they succeeded. */
int steady_install_zones(void);
int steady_enter_zone(int64_t key, unsigned layout);
void steady_leave_zone(void);

/* Replaces Python's object allocator, where that is possible. `offset` shifts every address. */
void steady_install_allocator(uintptr_t offset);

/* Makes what follows independent of earlier allocations and attribute look-ups. */
void steady_forget_history(void);
