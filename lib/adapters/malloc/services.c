/* SPDX-License-Identifier: MIT */
/*
 * Calls after which the C library would point into a tenant, although its own allocations are exempt.
 *
 * A name service may be a module that uses any other library, so the whole look-up is a host scope.
 */
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <shadow.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "adapters/malloc/host.h"
#include "adapters/malloc/next.h"
#include "adapters/malloc/scope.h"

#define LOOK_UP(result, name, parameters, arguments)                                                                   \
	REPLACES result name parameters                                                                                \
	{                                                                                                              \
		HOST_SCOPE;                                                                                            \
		return NEXT(name) arguments;                                                                           \
	}

/* The plain and the reentrant form of a look-up by one key. */
#define LOOK_UP_BY(key_type, entry, name)                                                                              \
	LOOK_UP(struct entry *, name, (key_type key), (key))                                                           \
	LOOK_UP(int, name##_r, (key_type key, struct entry * room, char *text, size_t size, struct entry **out),       \
	        (key, room, text, size, out))

/* The same for going through all entries. */
#define LOOK_UP_ALL(entry, prefix)                                                                                     \
	REPLACES void set##prefix##ent(void)                                                                           \
	{                                                                                                              \
		HOST_SCOPE;                                                                                            \
		NEXT(set##prefix##ent)();                                                                              \
	}                                                                                                              \
	LOOK_UP(struct entry *, get##prefix##ent, (void), ())                                                          \
	LOOK_UP(int, get##prefix##ent_r, (struct entry * room, char *text, size_t size, struct entry **out),           \
	        (room, text, size, out))

/* clang-format off */
LOOK_UP_BY(const char *, passwd, getpwnam)
LOOK_UP_BY(uid_t, passwd, getpwuid)
LOOK_UP_BY(const char *, group, getgrnam)
LOOK_UP_BY(gid_t, group, getgrgid)
LOOK_UP_BY(const char *, spwd, getspnam)
LOOK_UP_BY(const char *, protoent, getprotobyname)
LOOK_UP_BY(int, protoent, getprotobynumber)
LOOK_UP_ALL(passwd, pw)
LOOK_UP_ALL(group, gr)
LOOK_UP(int, getgrouplist, (const char *user, gid_t group, gid_t *groups, int *count), (user, group, groups, count))
LOOK_UP(int, initgroups, (const char *user, gid_t group), (user, group))
LOOK_UP(struct servent *, getservbyname, (const char *name, const char *protocol), (name, protocol))
LOOK_UP(struct servent *, getservbyport, (int port, const char *protocol), (port, protocol))
LOOK_UP(struct hostent *, gethostbyname, (const char *name), (name))
LOOK_UP(struct hostent *, gethostbyname2, (const char *name, int family), (name, family))
LOOK_UP(struct hostent *, gethostbyaddr, (const void *addr, socklen_t len, int family), (addr, len, family))
LOOK_UP(int, gethostbyname_r,
	(const char *name, struct hostent *room, char *text, size_t size, struct hostent **out, int *err),
	(name, room, text, size, out, err))
LOOK_UP(int, gethostbyname2_r,
	(const char *name, int family, struct hostent *room, char *text, size_t size, struct hostent **out, int *err),
	(name, family, room, text, size, out, err))
LOOK_UP(int, gethostbyaddr_r,
	(const void *addr, socklen_t len, int family, struct hostent *room, char *text, size_t size,
	 struct hostent **out, int *err),
	(addr, len, family, room, text, size, out, err))
LOOK_UP(int, getaddrinfo, (const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **out),
	(name, service, hints, out))
LOOK_UP(int, getnameinfo,
	(const struct sockaddr *addr, socklen_t len, char *name, socklen_t name_size, char *service,
	 socklen_t service_size, int flags),
	(addr, len, name, name_size, service, service_size, flags))
/* clang-format on */

/* For text that the C library goes on pointing to. Like the strings of setenv(), a copy is never freed. */
static char *in_host_memory(const char *text)
{
	if (!is_tenant_memory(text))
		return (char *)text;

	size_t size = strlen(text) + 1;
	char *copy = host_alloc(size, 0, false);

	return copy ? memcpy(copy, text, size) : NULL;
}

REPLACES int putenv(char *setting)
{
	char *kept = in_host_memory(setting);

	return kept ? NEXT(putenv)(kept) : -1;
}

/* With no memory for the copy, the log goes on under the name that it had. */
REPLACES void openlog(const char *name, int options, int facility)
{
	NEXT(openlog)(in_host_memory(name), options, facility);
}
