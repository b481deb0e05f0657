/* SPDX-License-Identifier: MIT */
/* A sparse memory file, mapped twice. The C library's pread and its kin are cancellation points, hence syscall(). */
#include "os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/map.h"
#include "os/thread.h"
#include "util/error.h"

static size_t limit_of(int resource)
{
	struct rlimit limit;

	for (unsigned tries = 0; tries < OS_TRIES; tries++)
		if (!getrlimit(resource, &limit))
			return limit.rlim_cur;
	/* Not knowing a limit must not end in its signal. */
	return 0;
}

/* Going past the limit would raise SIGXFSZ. */
static int check_file_limit(size_t end)
{
	if (end > limit_of(RLIMIT_FSIZE))
		return fail(EFBIG, "the pool's memory file would pass RLIMIT_FSIZE (ulimit -f)");
	return 0;
}

size_t os_file_size_hint(void)
{
	return min(limit_of(RLIMIT_FSIZE), limit_of(RLIMIT_AS) / 16);
}

static int map_view(char *at, size_t size, int prot, int fd)
{
	if (mmap(at, size, prot, MAP_SHARED | MAP_FIXED | MAP_NORESERVE, fd, 0) == MAP_FAILED)
		return os_fail_mapping();
	/* EINVAL is a kernel with no huge pages to refuse. */
	if (madvise(at, size, MADV_DONTDUMP) || (madvise(at, size, MADV_NOHUGEPAGE) && errno != EINVAL))
		return os_fail_mapping();
	return os_keep_from_children(at, size);
}

static int map_views(struct os_file *file, int fd, bool host_open)
{
	int err = os_reserve(os_file_footprint(file), &file->reservation);

	if (err)
		return err;
	file->host = (char *)round_up((uintptr_t)file->reservation + OS_HUGE_SIZE, OS_HUGE_SIZE);
	file->view = file->host + file->size + OS_HUGE_SIZE;
	err = map_view(file->host, file->size, host_open ? PROT_READ | PROT_WRITE : PROT_NONE, fd);
	if (!err)
		err = map_view(file->view, file->size, PROT_NONE, fd);
	if (err)
		os_file_unmap(file);
	return err;
}

static int create(struct os_file *file, bool host_open)
{
	int fd = memfd_create("xpfo", MFD_CLOEXEC);

	if (fd < 0)
		return fail(errno, errno == EMFILE ? "the process is out of descriptors: see RLIMIT_NOFILE (ulimit -n)"
		                                   : "memfd_create failed");

	/* Only makes copies faster. */
	fcntl(fd, F_SETFL, O_NOATIME);

	int err = ftruncate(fd, (off_t)file->size) ? fail(errno, "the pool's memory file cannot be sized")
	                                           : map_views(file, fd, host_open);

	if (err)
		close(fd);
	else
		os_fd_track(&file->handle, fd);
	return err;
}

int os_file_create(struct os_file *file, size_t size, bool host_open)
{
	int err = check_file_limit(size);

	if (err)
		return err;
	file->size = size;
	os_fork_block();
	err = create(file, host_open);
	os_fork_allow();
	return err;
}

void os_file_unmap(const struct os_file *file)
{
	os_unreserve(file->reservation, os_file_footprint(file));
}

void os_file_destroy(struct os_file *file)
{
	os_file_unmap(file);
	os_fd_close(&file->handle);
}

void os_file_punch(const struct os_file *file, size_t offset, size_t len)
{
	for (unsigned tries = 0; tries < OS_TRIES; tries++)
		if (!syscall(SYS_fallocate, file->handle.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, len))
			return;
	die("freed frames cannot be wiped: fallocate keeps failing");
}

bool os_file_is_hole(const struct os_file *file, size_t offset, size_t len)
{
	off_t data = lseek(file->handle.fd, (off_t)offset, SEEK_DATA);

	return data < 0 ? errno == ENXIO : (size_t)data >= offset + len;
}

static int transfer(long call, const struct os_file *file, size_t offset, const char *buf, size_t len)
{
	for (size_t done = 0; done < len;) {
		long n = syscall(call, file->handle.fd, buf + done, len - done, offset + done);

		if (n > 0)
			done += n;
		else if (n < 0 && errno == EFAULT)
			return fail(EFAULT, "the caller's buffer is not accessible");
		else if (n == 0 || errno != EINTR)
			return fail(n ? errno : EIO, "a copy through the pool's memory file failed");
	}
	return 0;
}

int os_file_read(const struct os_file *file, size_t offset, void *dst, size_t len)
{
	return transfer(SYS_pread64, file, offset, dst, len);
}

int os_file_write(const struct os_file *file, size_t offset, const void *src, size_t len)
{
	int err = check_file_limit(offset + len);

	return err ? err : transfer(SYS_pwrite64, file, offset, src, len);
}

int os_file_write_zeros(const struct os_file *file, size_t offset, size_t len)
{
	static char zeros[64 * KIB];
	int err = check_file_limit(offset + len);

	if (err)
		return err;
	/* Stopping halfway would leave a live block half zeroed. */
	for (size_t done = 0, tries = 0; done < len && tries < OS_TRIES;) {
		size_t step = min(len - done, sizeof(zeros));

		err = transfer(SYS_pwrite64, file, offset + done, zeros, step);
		done += err ? 0 : step;
		tries = err ? tries + 1 : 0;
	}
	return err;
}

void os_file_scan(const struct os_file *file, void (*visit)(const uintptr_t *words, size_t n))
{
	uintptr_t words[4 * KIB / sizeof(uintptr_t)];

	for (off_t at = 0; (at = lseek(file->handle.fd, at, SEEK_DATA)) >= 0; at += sizeof(words)) {
		if (os_file_read(file, at, words, sizeof(words)))
			return;
		visit(words, ARRAY_LEN(words));
	}
}
