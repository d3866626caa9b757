#include "nontemporal.h"

#include <stdint.h>
#include <string.h>

#include "clock.h"

#ifdef __x86_64__
#include <emmintrin.h>
/* For fewer bytes, the wait for streamed stores to complete outweighs any gain. */
#define MAY_STREAM(bytes) ((bytes) >= 8 << 10)
#else
#define MAY_STREAM(bytes) false
#endif

enum {
    LINE = 64,
    /* Of every PERIOD copies, the first TRIAL go the usual way and the next TRIAL the other. */
    PERIOD = 512,
    TRIAL = 12,
    /* A trial's first copies find the cache as the other way left it, so they are not timed. */
    SETTLING = 6,
    /* Streaming sends the reader to main memory, which the writer's clock does not see. */
    PENALTY = 2,
};

static void stream(char *into, const char *from, size_t bytes) {
#ifdef __x86_64__
    size_t done = -(uintptr_t)into % LINE;
    memcpy(into, from, done);
    for (; done + LINE <= bytes; done += LINE)
        for (size_t at = done; at < done + LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(into + at), _mm_loadu_si128((const __m128i *)(from + at)));
    memcpy(into + done, from + done, bytes - done);
    /* A flag's release does not order streamed stores. */
    _mm_sfence();
#else
    memcpy(into, from, bytes);
#endif
}

static void conclude(copy_timings *self) {
    double cached = self->seconds[0] / self->bytes[0], streamed = self->seconds[1] / self->bytes[1];
    *self = (copy_timings){.copies = self->copies, .streaming = cached > PENALTY * streamed};
}

void copy_for_peer(copy_timings *self, char *into, const char *from, size_t bytes) {
    if (!MAY_STREAM(bytes)) {
        memcpy(into, from, bytes);
        return;
    }
    unsigned turn = self->copies++ % PERIOD;
    bool streaming = self->streaming != (turn / TRIAL == 1);
    bool timed = turn < 2 * TRIAL && turn % TRIAL >= SETTLING;
    double began = timed ? now() : 0;
    if (streaming) stream(into, from, bytes);
    else memcpy(into, from, bytes);
    if (!timed) return;
    self->seconds[streaming] += now() - began;
    self->bytes[streaming] += bytes;
    if (turn == 2 * TRIAL - 1) conclude(self);
}

void copy_to_result(char *into, const char *from, size_t bytes, bool bypass_cache) {
    if (bypass_cache && MAY_STREAM(bytes)) stream(into, from, bytes);
    else memcpy(into, from, bytes);
}
