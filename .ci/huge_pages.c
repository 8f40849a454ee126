// Preloaded by .ci/launch. g++ maps the memory for its syntax trees itself, so glibc's setting for huge pages misses it.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  void* memory = (void*)syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
  if (memory != MAP_FAILED && (flags & MAP_ANONYMOUS) != 0) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void* mmap64(void*, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
