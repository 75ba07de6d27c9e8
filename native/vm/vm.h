/*
 * The microVM's two ends. On the host, the engine starts the VMM and serves the guest; inside, the helper is init.
 * One byte stream joins them (virtio-serial or vsock), and carries frames, files and packets. So the VMM has no disk
 * and no network card, and a guest that is still can be saved, and woken by another host end.
 */
#ifndef COFFERDAM_VM_H
#define COFFERDAM_VM_H

#include "helper.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum message_type {
  /* Either way: one whole frame of the guest's protocol, one FUSE message, one Ethernet frame with a virtio header. */
  LINK_FRAME,
  LINK_FILE,
  LINK_PACKET,
  /* From the guest: a word for the supervisor. */
  LINK_NOTE,
  /* To the guest: the words of `enum setting`. */
  LINK_SETUP,
  /* Host and guest in turn. After these four, nothing is on its way in either direction. */
  LINK_FREEZE,
  LINK_QUIET,
  LINK_DRAINED,
  LINK_STILL,
  /* A `struct waking`, and its answer. */
  LINK_WAKE,
  LINK_AWAKE,
  /* From the guest: one record of its recorder. */
  LINK_RECORD,
};

/* Pairs of a path and "ro", "rw", "hidden" or "watched" follow. src/isolation/microvm/plan.ts has the same order. */
enum setting { SET_TASKS, SET_MEMORY, SET_FILE_SIZE, SET_CHECKS, FIXED_SETTINGS };

enum { VSOCK_PORT = 1024, LARGEST_PACKET = 1 << 17, LARGEST_TRANSFER = 1 << 18, LONGEST_NOTE = 64 };

struct message {
  uint32_t type, size;
};

struct waking {
  int64_t seconds, nanoseconds;
  unsigned char entropy[64];
};

/* link.c: bytes on their way to or from a descriptor that never blocks. */
struct queue {
  char *data;
  size_t start, end, capacity;
};
static inline size_t queued(const struct queue *queue) { return queue->end - queue->start; }
void queue_add(struct queue *queue, const void *data, size_t size);
/* Both return false once the other end has gone. */
bool queue_fill(struct queue *queue, int fd);
bool queue_flush(struct queue *queue, int fd);
/* Room for a message of up to `most` bytes, which `link_commit` then adds. */
char *link_room(struct queue *link, size_t most);
void link_commit(struct queue *link, enum message_type type, size_t size);
void link_send(struct queue *link, enum message_type type, const void *data, size_t size);
/* Adds what one read gives as one message. Returns whether there was any. */
bool link_forward(struct queue *link, enum message_type type, int fd, size_t most);
/* Moves whole frames only, so that a saved guest is never halfway through one. */
void link_frames(struct queue *link, struct queue *frames);
/* Takes the next whole message and returns its payload, or NULL. */
char *link_next(struct queue *link, struct message *message);
int never_block(int fd);

/* host.c */
/* `records` leads to the recorder, or is -1. */
_Noreturn void run_vm(int records);

/* vmm.c */
pid_t start_vmm(int console);
/* Only the VMM's parent may be allowed to open its memory. Any child of that can then save it. */
void open_memory(int proc, pid_t vmm);
void save_memory(int base, int target);
int tsc_main(void);

/* checks.c: each calls `report` with "passed NAME" or "failed NAME". */
void check_host_end(void (*report)(const char *), pid_t vmm);
void check_devices(void (*report)(const char *));
void check_container(void (*report)(const char *), const char *process, bool is_mapped_root);

/* inner.c: the container inside the VM. Its channel is on stdin and stdout. */
enum { BINDER_FD = 3, NOTES_FD = 4, RECORDER_FD = 5 };
#define WORKLOAD_GROUP "/sys/fs/cgroup/workload"
_Noreturn void run_inner(bool sealed, bool is_mapped_root);

/* binder.c. The container sends it a byte once its root is in place, and gets this once the run's paths are. */
struct start {
  bool checks;
  char file_size[24];
};
void start_binder(pid_t inner, int socket);
/* Keeps the words. */
void bind_and_start(struct words settings);
/* The host holds what is read-only in any case. This makes `open` and `access` say so. */
void set_access(const char *path, bool writable);

/* launch/network.c: gives a guest's link, if `index` is not 0, the address that a workload has on every tier. */
void build_guest_network(int index);

/* init.c */
_Noreturn void init_main(void);

#endif
