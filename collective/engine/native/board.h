/* Memory that every rank of a group has mapped. What one rank posts there, all can read.
 *
 * Work goes in rounds. In each, a rank fills its own slot, raises the slot's round number, and
 * waits to see the same number on every other rank's. A rank has two slots and uses them in turn.
 * That needs no closing wait: to begin round n + 2 it must have seen everyone in round n + 1, and
 * so everyone has finished reading round n.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "publish.h"

enum { SLOT_BYTES = 512 << 10 };

typedef struct {
    char *memory; /* NULL if the group has no board. */
    int rank, size;
    uint64_t round;
    int arrived; /* The ranks before this one are known to be in the round. */
    publisher writer;
} board;

size_t board_bytes(int size);
bool board_map(board *self, int fd, int rank, int size);
void board_unmap(board *self);

/* Return this rank's slot for the next round, and any rank's for the present one. The first bytes
 * share a cache line with the round's number. */
char *board_next_slot(const board *self);
char *board_slot(const board *self, int rank);

/* Begins the next round. */
void board_post(board *self);
bool board_has_arrived(const board *self, int rank);
bool board_is_complete(board *self);
