/* A disk that fills up. While the file that FULL_DISK names says so, a write that would make a file
 * longer fails with ENOSPC. Writes within a file succeed, as they do on a real disk. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Shared with full_disk.py. */
static struct {
    int64_t writes_left; /* how many more may make a file longer; negative once one was refused */
    char folder[256];    /* part of the path of each file on the disk; empty while there is room */
} * disk;

__attribute__((constructor)) static void map_disk(void) {
    int file = open(getenv("FULL_DISK"), O_RDWR);
    disk = mmap(NULL, sizeof *disk, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static int is_refused(int file, off_t end) {
    struct stat status;
    char link[64], path[1024] = "";
    if (!disk->folder[0] || fstat(file, &status) || !S_ISREG(status.st_mode) ||
        end <= status.st_size)
        return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, disk->folder) ||
        __atomic_sub_fetch(&disk->writes_left, 1, __ATOMIC_SEQ_CST) >= 0)
        return 0;
    errno = ENOSPC;
    return 1;
}

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void* bytes, size_t size) {
    int saved = errno;
    off_t offset = disk->folder[0] ? lseek(file, 0, SEEK_CUR) : 0;
    errno = saved;
    return is_refused(file, offset + size) ? -1 : REAL(write)(file, bytes, size);
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
    return is_refused(file, offset + size) ? -1 : REAL(pwrite)(file, bytes, size, offset);
}

ssize_t pwritev(int file, const struct iovec* parts, int count, off_t offset) {
    off_t end = offset;
    for (int part = 0; part < count; part++) end += parts[part].iov_len;
    return is_refused(file, end) ? -1 : REAL(pwritev)(file, parts, count, offset);
}

int posix_fallocate(int file, off_t offset, off_t size) {
    return is_refused(file, offset + size) ? ENOSPC : REAL(posix_fallocate)(file, offset, size);
}
