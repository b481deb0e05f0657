/* SPDX-License-Identifier: MIT */
/* Write-protection with userfaultfd. */
#include "os/uffd.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/linux.h"
#include "os/map.h"
#include "os/thread.h"
#include "os/tools.h"
#include "util/error.h"

static const char *open_uffd(struct os_fd *uffd)
{
	struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_SIGBUS | UFFD_FEATURE_WP_HUGETLBFS_SHMEM};
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd < 0)
		return errno == EMFILE ? "no descriptor was left for userfaultfd" : "userfaultfd is denied or missing";
	if (ioctl(fd, UFFDIO_API, &api) || !(api.features & UFFD_FEATURE_WP_HUGETLBFS_SHMEM)) {
		close(fd);
		return "userfaultfd cannot write-protect shared memory in this kernel";
	}
	os_fd_track(uffd, fd);
	return NULL;
}

const char *os_uffd_open(struct os_fd *uffd)
{
	if (tools.valgrind)
		return "Valgrind does not know userfaultfd";
	/* A child's copy of the descriptor would control the parent's mappings. */
	os_fork_block();

	const char *why = open_uffd(uffd);

	os_fork_allow();
	return why;
}

int os_uffd_register(const struct os_fd *uffd, void *addr, size_t len)
{
	struct uffdio_register request = {.range = {(uintptr_t)addr, len}, .mode = UFFDIO_REGISTER_MODE_WP};

	return ioctl(uffd->fd, UFFDIO_REGISTER, &request) ? os_fail_mapping() : 0;
}

int os_uffd_protect(const struct os_fd *uffd, void *addr, size_t len, bool protect)
{
	for (size_t done = 0, step = len; done < len;) {
		struct uffdio_writeprotect request = {
			.range = {(uintptr_t)addr + done, step},
			.mode = protect ? UFFDIO_WRITEPROTECT_MODE_WP : UFFDIO_WRITEPROTECT_MODE_DONTWAKE,
		};

		if (!ioctl(uffd->fd, UFFDIO_WRITEPROTECT, &request)) {
			done += step;
			step = min(2 * step, len - done);
		} else if (errno == ENOENT && step > PAGE_BYTES) {
			/* Before Linux 6.4 the range must lie in one mapping. */
			step = round_up(step / 2, PAGE_BYTES);
		} else {
			return fail(errno, "UFFDIO_WRITEPROTECT failed");
		}
	}
	return 0;
}

void os_uffd_protect_surely(const struct os_fd *uffd, void *addr, size_t len, bool protect)
{
	for (unsigned tries = 1; os_uffd_protect(uffd, addr, len, protect); tries++)
		if (tries == OS_TRIES)
			die("write-protection cannot be restored: userfaultfd keeps failing");
}

void os_uffd_forget(const struct os_fd *uffd, void *addr, size_t len)
{
	struct uffdio_range range = {(uintptr_t)addr, len};

	/* Protection survives a punch, and would hit the next owner. */
	os_uffd_protect_surely(uffd, addr, len, false);
	/* A range that stays registered only misses out on huge pages. */
	for (unsigned tries = 0; tries < OS_TRIES && ioctl(uffd->fd, UFFDIO_UNREGISTER, &range); tries++)
		;
}
