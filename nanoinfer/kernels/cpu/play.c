/* A kernel that runs other kernels: a whole step, as graphs/tape.py wrote it down.
 *
 *     tape   | embed, &arguments | layer_norm, &arguments | linear, &arguments | ... | NULL |
 *
 * Python is not woken between them, and the team stays together from the first to the last.
 */
#include "team.h"

typedef struct {
    Kernel *kernel;
    const void *arguments;
} Call;

EXPORT void play(const void *tape, Team *team) {
    for (const Call *call = tape; call->kernel; call++) call->kernel(call->arguments, team);
}
