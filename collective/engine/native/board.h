/* A board is shared memory that every rank of a one-host group has mapped, like an MPI shared
 * window. Each rank writes its own area, and all can read it.
 *
 * Work goes in rounds. A rank fills its area, raises the area's round number, and waits to see the
 * same number on every other rank's: that is the barrier. A rank has two areas and uses them in
 * turn, so nobody waits for readers. To begin round n + 2 a rank must have seen everyone in round
 * n + 1, and so everyone has finished reading round n.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nontemporal.h"

enum { AREA_BYTES = 512 << 10 };

typedef struct {
    char *memory; /* NULL if the group has no board. */
    int rank, size;
    uint64_t round;
    int arrived; /* The ranks before this one are known to be in the round. */
    copy_timings writer;
} board;

size_t board_bytes(int size);
bool board_map(board *self, int fd, int rank, int size);
void board_unmap(board *self);

/* Return this rank's area for the next round, and any rank's for the present one. The first bytes
 * share a cache line with the round's number. */
char *board_next_area(const board *self);
char *board_area(const board *self, int rank);

/* Begins the next round. */
void board_post(board *self);
bool board_has_arrived(const board *self, int rank);
bool board_is_complete(board *self);
