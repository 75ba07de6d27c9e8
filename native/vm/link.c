#include "guest/guest.h"
#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_MESSAGE = sizeof(struct frame) + LARGEST_FRAME, ONE_READ = 1 << 16, MOST_READS = 128 };

static char *queue_room(struct queue *queue, size_t size) {
  size_t held = queued(queue);
  if (queue->start && (!held || (queue->end + size > queue->capacity && queue->start >= held))) {
    memmove(queue->data, queue->data + queue->start, held);
    queue->start = 0;
    queue->end = held;
  }
  if (queue->end + size > queue->capacity) queue->data = reallocate(queue->data, queue->capacity = 2 * (queue->end + size));
  return queue->data + queue->end;
}

void queue_add(struct queue *queue, const void *data, size_t size) {
  memcpy(queue_room(queue, size), data, size);
  queue->end += size;
}

bool queue_fill(struct queue *queue, int fd) {
  for (int reads = 0; reads < MOST_READS; reads++) {
    ssize_t got = read(fd, queue_room(queue, ONE_READ), ONE_READ);
    if (got <= 0) return reads > 0 || (got < 0 && errno == EAGAIN);
    queue->end += got;
    /* A virtio port gives a page at a time. Anything less was the last of it. */
    if (got % 4096) break;
  }
  return true;
}

bool queue_flush(struct queue *queue, int fd) {
  while (queued(queue)) {
    ssize_t written = write(fd, queue->data + queue->start, queued(queue));
    if (written <= 0) return written == 0 || errno == EAGAIN;
    queue->start += written;
  }
  return true;
}

char *link_room(struct queue *link, size_t most) {
  return queue_room(link, sizeof(struct message) + most) + sizeof(struct message);
}

void link_commit(struct queue *link, enum message_type type, size_t size) {
  memcpy(link->data + link->end, &(struct message){type, size}, sizeof(struct message));
  link->end += sizeof(struct message) + size;
}

void link_send(struct queue *link, enum message_type type, const void *data, size_t size) {
  memcpy(link_room(link, size), data, size);
  link_commit(link, type, size);
}

bool link_forward(struct queue *link, enum message_type type, int fd, size_t most) {
  ssize_t got = read(fd, link_room(link, most), most);
  if (got > 0) link_commit(link, type, got);
  return got > 0;
}

void link_frames(struct queue *link, struct queue *frames) {
  for (struct frame frame; queued(frames) >= sizeof frame; frames->start += sizeof frame + frame.size) {
    memcpy(&frame, frames->data + frames->start, sizeof frame);
    if (queued(frames) - sizeof frame < frame.size) break;
    link_send(link, LINK_FRAME, frames->data + frames->start, sizeof frame + frame.size);
  }
}

char *link_next(struct queue *link, struct message *message) {
  if (queued(link) < sizeof *message) return NULL;
  char *header = link->data + link->start;
  memcpy(message, header, sizeof *message);
  errno = EMSGSIZE;
  if (message->size > LARGEST_MESSAGE) die("microvm: read from the link");
  if (queued(link) - sizeof *message < message->size) return NULL;
  link->start += sizeof *message + message->size;
  return header + sizeof *message;
}

int never_block(int fd) {
  MUST(fcntl(fd, F_SETFL, O_NONBLOCK), "microvm: make a descriptor non-blocking");
  return fd;
}
