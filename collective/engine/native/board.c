#include "board.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* The odd page keeps the areas' first lines in different sets of the cache. */
enum { STRIDE = AREA_BYTES + 4096 + 128 };

typedef struct {
    _Atomic uint64_t round;
    char bytes[];
} area;

static area *area_of(const board *self, int rank, uint64_t round) {
    return (area *)(self->memory + (2 * (size_t)rank + round % 2) * STRIDE);
}

size_t board_bytes(int size) { return 2 * (size_t)size * STRIDE; }

bool board_map(board *self, int fd, int rank, int size) {
    char *memory = mmap(NULL, board_bytes(size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory != MAP_FAILED) *self = (board){memory, rank, size};
    return self->memory;
}

void board_unmap(board *self) {
    if (self->memory) munmap(self->memory, board_bytes(self->size));
    self->memory = NULL;
}

char *board_next_area(const board *self) {
    return area_of(self, self->rank, self->round + 1)->bytes;
}
char *board_area(const board *self, int rank) { return area_of(self, rank, self->round)->bytes; }

void board_post(board *self) {
    self->arrived = 0;
    self->round++;
    atomic_store_explicit(&area_of(self, self->rank, self->round)->round, self->round,
                          memory_order_release);
}

bool board_has_arrived(const board *self, int rank) {
    return area_of(self, rank, self->round)->round == self->round;
}

bool board_is_complete(board *self) {
    while (self->arrived < self->size && board_has_arrived(self, self->arrived)) self->arrived++;
    return self->arrived == self->size;
}
