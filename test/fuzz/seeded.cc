// SPDX-License-Identifier: MIT
// Feeds a fuzzer random inputs where there is no libFuzzer: PROGRAM COUNT [FIRST_SEED]
#include "script.h"

#include <csignal>
#include <cstring>

namespace
{

char last_words[40];

void name_the_seed(int)
{
	_exit(write(STDERR_FILENO, last_words, strlen(last_words)) < 0 ? 2 : 1);
}

} // namespace

int main(int argc, char **argv)
{
	const unsigned long count = argc > 1 ? strtoul(argv[1], nullptr, 10) : 0;
	const unsigned long first = argc > 2 ? strtoul(argv[2], nullptr, 10) : 1;
	if (!count) {
		fprintf(stderr, "usage: %s COUNT [FIRST_SEED]\n", argv[0]);
		return 2;
	}
	signal(SIGABRT, name_the_seed); // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): it only writes
	for (unsigned long seed = first; seed < first + count; seed++) {
		uint8_t input[600];
		snprintf(last_words, sizeof(last_words), "the seed was %lu\n", seed);
		srand48(static_cast<long>(seed));
		for (uint8_t &byte : input)
			byte = lrand48() >> 16;
		LLVMFuzzerTestOneInput(input, sizeof(input));
	}
	printf("%lu inputs passed\n", count);
}
