// SPDX-License-Identifier: MIT
// Standard containers in a tenant's heap, in C++17.
#include <cstdio>
#include <map>
#include <string>
#include <xpfo/xpfo.hpp>

int main()
try {
	const xpfo::pool pool;
	const xpfo::tenant alice(pool, "alice", 1 << 20);
	xpfo::memory_resource heap(alice);

	// The map lies on the call's stack, which is Alice's memory too, and is destroyed before the call ends.
	const bool is_private = xpfo::call(alice, [&] {
		std::pmr::map<std::pmr::string, std::pmr::string> sessions(&heap);
		const auto &token = sessions.emplace("token", "s3cret").first->second;

		std::printf("%s holds %zu bytes\n", alice.name(), alice.stats().heap_bytes);
		return xpfo_owner(token.data()) == alice;
	});
	return is_private ? 0 : 1;
} catch (const std::exception &error) {
	std::fprintf(stderr, "%s\n", error.what());
	return 1;
}
