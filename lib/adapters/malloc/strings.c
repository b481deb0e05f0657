/* SPDX-License-Identifier: MIT */
/*
 * Code that keeps a scratch string for each thread would hand one tenant's text, or its closed buffer, to the next. So
 * the string's bytes are exchanged as the thread enters and leaves. Nothing tells the size of other thread_local types.
 */
#include "adapters/malloc/strings.h"

#include <pthread.h>
#include <string.h>

#include "adapters/malloc/host.h"
#include "adapters/malloc/scope.h"
#include "os/tools.h"

/* libstdc++'s two names for ~basic_string(), and operator delete. */
extern WEAK void _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev(void *string);
extern WEAK void _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED2Ev(void *string);
void _ZdlPv(void *block);

/* As libstdc++'s ABI fixes it. In a value that is put away, text is NULL if it would point to short_text. */
struct string {
	char *text;
	size_t len;
	char short_text[16];
};

/* One thread's values in one tenant. It is that tenant's memory, and so its own value of the key. */
struct values {
	size_t count;
	struct string at[];
};

static pthread_key_t key;
static bool has_key;

static THREAD_LOCAL struct strings {
	struct taken {
		struct string *object, hosts;
	} *at;
	size_t count;
	size_t brought_in; /* the first so many objects hold the current tenant's values */
	struct values *values;
	bool ending;
} strings;

/* Byte by byte, as a guarded call has already cleared the registers and no text must be left in one. */
static void copy(volatile void *to, const volatile void *from)
{
	for (size_t i = 0; i < sizeof(struct string); i++)
		((volatile char *)to)[i] = ((const volatile char *)from)[i];
}

static void store(struct string *value, const struct string *object)
{
	copy(value, object);
	if (object->text == object->short_text)
		value->text = NULL;
}

static void load(struct string *object, const struct string *value)
{
	copy(object, value);
	if (!object->text)
		object->text = object->short_text;
}

static void free_values(void *arg)
{
	struct values *values = arg;

	for (size_t i = 0; i < values->count; i++)
		_ZdlPv(values->at[i].text);
	xpfo_free(values);
}

static void make_key(void)
{
	has_key = !pthread_key_create(&key, free_values);
}

/* Finds the current tenant's values, and adds empty ones up to count if it has room. */
static void find_values(size_t count)
{
	struct values *values = strings.values = pthread_getspecific(key);

	if (!values || values->count < count) {
		struct values *more = xpfo_calloc(1, sizeof(*more) + count * sizeof(*more->at));

		if (!more || pthread_setspecific(key, more)) {
			xpfo_free(more);
			return;
		}
		for (size_t i = 0; values && i < values->count; i++)
			copy(&more->at[i], &values->at[i]);
		more->count = count;
		xpfo_free(values);
		values = more;
	}
	strings.values = values;
}

/* Where the current tenant keeps a value, or NULL if it had no room to. */
static struct string *value_at(size_t i)
{
	return strings.values && i < strings.values->count ? &strings.values->at[i] : NULL;
}

static void free_text(struct string *object)
{
	if (object->text != object->short_text)
		_ZdlPv(object->text);
}

/* Gives the newest of the objects that hold a tenant's value the host's again. */
static void give_back(void)
{
	struct taken *taken = &strings.at[--strings.brought_in];

	load(taken->object, &taken->hosts);
}

void strings_bring_in(void)
{
	if (likely(!strings.count))
		return;

	int saved = errno;

	/* A child of fork is in no tenant without having left one. */
	while (strings.brought_in)
		give_back();
	/* A tenant that is at its cap gets an empty string for this visit only. */
	find_values(strings.count);
	for (size_t i = 0; i < strings.count; i++) {
		store(&strings.at[i].hosts, strings.at[i].object);
		load(strings.at[i].object, value_at(i) ? value_at(i) : &(struct string){0});
	}
	strings.brought_in = strings.count;
	errno = saved;
}

void strings_put_away(void)
{
	/* The tenant may have made room meanwhile, and the thread may only be stepping out. */
	if (unlikely(strings.brought_in) && !value_at(strings.brought_in - 1))
		find_values(strings.count);
	while (unlikely(strings.brought_in)) {
		size_t last = strings.brought_in - 1;

		if (value_at(last))
			store(value_at(last), strings.at[last].object);
		else
			free_text(strings.at[last].object);
		give_back();
	}
}

bool strings_take(void *object, void (*destroy)(void *object))
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bool is_string = destroy == _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev ||
	                 destroy == _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED2Ev;

	/* Another tenant could neither be shown the first one's initial text nor do without it. */
	if (!is_string || ((struct string *)object)->len || strings.ending || strings.brought_in != strings.count ||
	    pthread_once(&once, make_key) || !has_key)
		return false;
	find_values(strings.count + 1);

	struct taken *at = beneath()->realloc(strings.at, (strings.count + 1) * sizeof(*at));

	if (!at)
		return false;
	at[strings.count] = (struct taken){.object = object};
	strings.at = at;
	strings.brought_in = ++strings.count;
	return true;
}

/* Destructors run newest first, so this is the last. Tenants' values that are put away go with the key. */
void strings_destroy(void *object)
{
	strings.ending = true;
	if (strings.brought_in == strings.count) {
		free_text(object);
		if (xpfo_current() && value_at(strings.count - 1))
			value_at(strings.count - 1)->text = NULL;
		give_back();
	}
	free_text(object);
	if (!--strings.count)
		beneath()->free(strings.at);
}
