// SPDX-License-Identifier: MIT
// A switch pays for each mapped page, so what stays mapped must follow what visits touch.
#include "kernel.h"

class Visits : public Scene
{
protected:
	void SetUp() override
	{
		SKIP_UNLESS(opts.isolation != XPFO_ISOLATE_THREADS, "with keys a switch changes no mapping");
		opts.disabled_features |= 1U << XPFO_FEATURE_HUGE_PAGES;
		rebuild();
	}

	// The mean number of pages that are mapped during visits that each read one at random.
	size_t mapped_in_sparse_visits(char *pages, size_t len)
	{
		const size_t samples = 20;
		size_t sum = 0;
		for (size_t visit = 0; visit < samples * 37; visit++) {
			const Inside inside(alice);
			EXPECT_EQ(load(pages + random() % len), 's');
			sum += visit % 37 ? 0 : mapped_pages(pages, len);
		}
		return sum / samples;
	}

	// The faults that each page takes in a hundred visits that read them all.
	long faults_in_dense_visits(char *pages, size_t len)
	{
		const long before = faults_of_this_thread();
		for (int visit = 0; visit < 100; visit++) {
			const Inside inside(alice);
			read_each_page(pages, len);
		}
		return (faults_of_this_thread() - before) / static_cast<long>(len / page);
	}

	std::mt19937 random = seeded();
};

TEST_F(Visits, ThatAreSparseLeaveFewPagesMapped)
{
	const size_t len = 8 * MiB;
	char *pages = fill(alloc_pages(alice, len), len, 's');
	EXPECT_LT(mapped_in_sparse_visits(pages, len), len / page / 8);
	EXPECT_EQ(pool_memory(), len) << "they need no padding";
	EXPECT_TRUE(holds(pages, len, 's'));
}

TEST_F(Visits, ThatAreDenseAreNotFaultedInAgain)
{
	char *pages = hot_pages(alice, MiB, 's');
	EXPECT_LE(faults_in_dense_visits(pages, MiB), 5);
}

TEST_F(Visits, ThatTurnDenseStopBeingFaultedIn)
{
	char *pages = hot_pages(alice, MiB, 's');
	mapped_in_sparse_visits(pages, MiB);
	EXPECT_LE(faults_in_dense_visits(pages, MiB), 10);
}

TEST_F(Visits, ThatTurnSparseAreNoticed)
{
	char *pages = hot_pages(alice, MiB, 's');
	faults_in_dense_visits(pages, MiB);
	mapped_in_sparse_visits(pages, MiB);
	EXPECT_LT(mapped_in_sparse_visits(pages, MiB), MiB / page / 2);
}

TEST_F(Visits, MapOnePageAtATimeAlsoWhereTheTenantHasGrown)
{
	NEED_FEATURE(pool, XPFO_FEATURE_USERFAULTFD);
	char *old = hot_pages(alice, MiB, 's');
	mapped_in_sparse_visits(old, MiB);
	char *added = fill(alloc_pages(alice, 4 * MiB), 4 * MiB, 's');
	mapped_in_sparse_visits(added, 4 * MiB);
	const Inside inside(alice);
	EXPECT_THAT(mapping_field(added + 3 * MiB, "VmFlags"), HasSubstr(" uw"));
}
