/* SPDX-License-Identifier: MIT */
/* What the C library keeps for the process, and what it hands to its caller. */
#include <dirent.h>
#include <grp.h>
#include <iconv.h>
#include <locale.h>
#include <netdb.h>
#include <pwd.h>
#include <time.h>
#include <wchar.h>

#include "shared.h"

CASE_FIRST_USE(streams_outlive_their_first_user)
{
	static FILE *log;

	log = log ? log : tmpfile();
	EXPECT(log && fprintf(log, "%s\n", "a line") == 7 && !fflush(NULL));
}

CASE_FIRST_USE(time_zones_and_the_environment_outlive_their_first_user)
{
	if (!getenv("FIRST")) {
		char setting[] = "FIRST=alice";

		EXPECT(!setenv("TZ", "EST5EDT", 1) && !putenv(setting));
	}
	EXPECT(localtime(&(time_t){0})->tm_hour == 19 && !strcmp(getenv("FIRST"), "alice"));
}

CASE_FIRST_USE(locales_and_iconv_outlive_their_first_user)
{
	char latin[] = "\xa4", utf8[8] = "", *in = latin, *out = utf8, *text;
	iconv_t converter = iconv_open("UTF-8", "ISO-8859-15");

	EXPECT(setlocale(LC_ALL, "C.UTF-8") && (intptr_t)converter != -1);
	EXPECT(!iconv(converter, &in, &(size_t){1}, &out, &(size_t){sizeof(utf8)}) && !iconv_close(converter));
	/* This loads the locale's tables in the middle of a call whose result is the tenant's. */
	EXPECT(asprintf(&text, "%ls", L"\u20ac") == 3 && !strcmp(text, utf8));
	free(text);
	EXPECT(strstr(strerror(12345), "12345"));
}

CASE_FIRST_USE(name_services_outlive_their_first_user)
{
	struct addrinfo *found;

	EXPECT(getpwuid(0) && getpwnam("root")->pw_uid == 0 && getgrgid(0));
	EXPECT(!getaddrinfo("127.0.0.1", "80", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found));
	freeaddrinfo(found);
}

static int exits_left;

static void count_exit(void)
{
	if (!--exits_left)
		_exit(0);
}

/* More than fit in the C library's first block. */
static void register_exits(void *unused)
{
	(void)unused;
	for (int i = 0; i < 100; i++, exits_left++)
		EXPECT(!atexit(count_exit));
}

CASE(exit_handlers_outlive_their_first_user, 0)
{
	outlive_first_user(register_exits);
	exit(1);
}

static void *made_once;

static void make_once(void)
{
	made_once = malloc(100);
}

CASE_FIRST_USE(what_pthread_once_makes_outlives_its_first_user)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	EXPECT(!pthread_once(&once, make_once) && is_hosts(made_once));
}

CASE_INSIDE(a_tenants_own_once_flag_makes_tenant_memory)
{
	pthread_once_t once = PTHREAD_ONCE_INIT;

	EXPECT(!pthread_once(&once, make_once) && is_mine(made_once));
}

CASE_INSIDE(what_libc_hands_over_is_the_tenants)
{
	struct dirent **entries;
	int count = scandir("/", &entries, NULL, alphasort);
	wchar_t *wide;
	size_t len;
	FILE *stream = open_wmemstream(&wide, &len);

	EXPECT(count > 2 && is_mine((void *)entries) && is_mine(entries[count - 1]) &&
	       !strcmp(entries[0]->d_name, "."));
	EXPECT(is_mine(wcsdup(L"text")) && is_mine(realpath("/", NULL)) && is_mine(canonicalize_file_name("/")));
	EXPECT(is_mine(getcwd(NULL, 0)) && is_mine(getcwd(NULL, 4096)) && is_mine(get_current_dir_name()));
	EXPECT(stream && fputws(L"text", stream) >= 0 && !fclose(stream) && is_mine(wide) && !wcscmp(wide, L"text"));
}

CASE_INSIDE(what_scanf_allocates_is_the_tenants)
{
	char *word, *set, *letters, *unmatched = NULL;
	wchar_t *wide;
	int used;

	EXPECT(sscanf("5% one a]%b xyz two", "%*d%% %ms%n %m[]a%b] %3mc %mls %ms", &word, &used, &set, &letters, &wide,
	              &unmatched) == 4);
	EXPECT(is_mine(word) && !strcmp(word, "one") && is_mine(set) && !strcmp(set, "a]%b") && !unmatched);
	EXPECT(is_mine(letters) && !memcmp(letters, "xyz", 3) && is_mine(wide) && !wcscmp(wide, L"two"));
	EXPECT(fscanf(fmemopen("one two", 7, "r"), "%2$ms %1$ms", &word, &set) == 2);
	EXPECT(is_mine(word) && !strcmp(word, "two") && is_mine(set));
}

static int by_first_byte(const void *a, const void *b)
{
	return *(const char *)a - *(const char *)b;
}

/* Sends a secret through the C library, which makes copies on the way. */
static void pass_secret_around(void *unused)
{
	char secret[SECRET_LEN + 1] = "", *printed, *line = NULL, *built, rows[200][SECRET_LEN];
	size_t room = 0, len;
	FILE *file = tmpfile(), *memory = open_memstream(&built, &len);

	(void)unused;
	write_secret(secret);
	EXPECT(file && memory && is_secret(strdup(secret)) && is_secret(strndup(secret, SECRET_LEN)));
	EXPECT(asprintf(&printed, "%100s%20000s", secret, secret) == 20100 && is_secret(printed + 100 - SECRET_LEN));
	EXPECT(fputs(printed, file) >= 0 && !fseek(file, 0, SEEK_SET));
	EXPECT(getline(&line, &room, file) == 20100 && !fclose(file) && !strcmp(line, printed));
	EXPECT(fputs(line, memory) >= 0 && !fclose(memory) && !strcmp(built, printed));
	for (size_t i = 0; i < 200; i++)
		write_secret(rows[i]);
	qsort(rows, 200, sizeof(*rows), by_first_byte);
}

static void pass_secret_around_in_scope(void *unused)
{
	xpfo_host_scope_begin();
	pass_secret_around(unused);
	xpfo_host_scope_end();
}

CASE(libc_leaves_no_copy_of_a_secret, 0)
{
	IN(alice, pass_secret_around, NULL);
	EXPECT(copies_in_host_memory() == 0);
	IN(alice, pass_secret_around_in_scope, NULL);
	EXPECT(copies_in_host_memory() >= 8);
}

static void write_to(void *stream)
{
	char secret[SECRET_LEN];

	write_secret(secret);
	EXPECT(fprintf(stream, "%100s%.*s", "", SECRET_LEN, secret) == 100 + SECRET_LEN);
}

static void flush(void *stream)
{
	EXPECT(!fflush(stream));
}

static void flush_unlocked(void *stream)
{
	EXPECT(!fflush_unlocked(stream));
}

CASE(the_buffer_of_a_stream_is_shared_until_it_is_flushed_or_closed, 0)
{
	FILE *stream = tmpfile();

	for (int i = 0; i < 2; i++) {
		IN(alice, write_to, stream);
		EXPECT(copies_in_host_memory() == 1);
		IN(alice, i ? flush : flush_unlocked, stream);
		EXPECT(copies_in_host_memory() == 0);
	}
	IN(alice, write_to, stream);
	EXPECT(!fclose(stream) && copies_in_host_memory() == 0);
}

CASE_INSIDE(a_flush_loses_nothing_that_a_stream_still_needs)
{
	char *text, got[8] = "";
	size_t len;
	FILE *file = tmpfile(), *memory = open_memstream(&text, &len);

	EXPECT(fputs("abcdef", file) >= 0 && !fflush(file) && !fseek(file, 1, SEEK_SET) && fgetc(file) == 'b');
	EXPECT(!fseek(file, 0, SEEK_CUR) && fputc('C', file) == 'C' && !fflush(file) && fgetc(file) == 'd');
	EXPECT(!fflush(file) && !fseek(file, 0, SEEK_SET) && fgets(got, sizeof(got), file) && !strcmp(got, "abCdef"));
	EXPECT(fputs("text", memory) >= 0 && !fseek(memory, 0, SEEK_SET) && !fflush(memory) && !strcmp(text, "text"));
}

static void leave_memory_stream_open(void *unused)
{
	(void)unused;
	write_to(fmemopen(malloc(200), 200, "w"));
}

CASE(a_stream_on_a_tenants_memory_may_be_left_open, 0)
{
	IN(alice, leave_memory_stream_open, NULL);
	EXPECT(copies_in_host_memory() == 0);
	IN(bob, flush, NULL);
}
