/* A run of rows, of panels, or of anything else, and how to share it out. */
#pragma once
#include "vector.h"

typedef struct {
    int64_t first, count;
} Span;

INLINE int64_t end_of(Span span) { return span.first + span.count; }

/* Cut a span into parts that are as equal as can be, and return one of them. */
INLINE Span part_of(Span whole, int64_t part, int64_t parts) {
    int64_t start = whole.count * part / parts, end = whole.count * (part + 1) / parts;
    return (Span){whole.first + start, end - start};
}

/* What two spans have in common. Its count is 0 or less if that is nothing. */
INLINE Span overlap(Span a, Span b) {
    int64_t first = larger(a.first, b.first);
    return (Span){first, smaller(end_of(a), end_of(b)) - first};
}
