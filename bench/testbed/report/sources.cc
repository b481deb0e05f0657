// SPDX-License-Identifier: MIT
// The figures that kernel developers published, each beside its analogue in this run.
#include "testbed/report/lookup.h"
#include "testbed/report/sections.h"

#include <fmt/core.h>

namespace bench
{

Section sources_section(const Run &run)
{
	Section section = {
		.title = "Beside the published figures",
		.note = "These are analogues, not reproductions. The patches changed how a kernel flushes; a policy only "
			"chooses when to ask an unpatched kernel for a flush, and for how much. The kernel builds are in "
			"system time over an unpatched kernel's; the loads here are in elapsed time over unsafe_none's.",
		.alignment = "lllr",
		.headings = {"Source", "Published", "Analogue", "Here"},
	};
	const auto add = [&](const char *source, const char *published, const std::string &analogue,
	                     const Estimate &here) {
		if (!std::isnan(here.value))
			section.rows.push_back({source, published, analogue, show_ratio(here.value)});
	};
	const Which build = {"build", "closed_only", "", false};
	const char *deferral = "Aziz 2019,\ndeferred flushes";
	const char *thread = "Aziz 2018,\nthe XPFO thread";
	const char *relaxed = "Amit 2022,\nrelaxed flushes";

	add(deferral, "kernel build, XPFO:\n26.4x on 96 cores, 2.6x on 4", "build-like load, strict",
	    time_over(run, build.with("strict")));
	add(deferral, "kernel build, deferred:\n1.44x on 96 cores, 1.32x on 4", "build-like load, deferred",
	    time_over(run, build.with("deferred")));
	add(thread, "kernel build, batch update:\n5.1x, down from 9.3x", "build-like load, batched",
	    time_over(run, build.with("batched")));
	add(thread, "kernel build, XPFO with no flush:\n1.08x to 1.19x", "build-like load, unsafe_none,\nover malloc",
	    paired_ratio(build.with(control).in(run).ns, Which{"build", "none", "malloc", false}.in(run).ns));
	if (const Result &idle = Which{"exposure", "idle", control}.in(run); idle.measured())
		section.rows.push_back({thread, "with no flush, an idle system\nleaves pages readable",
		                        "idle exposure, unsafe_none", show_exposure(idle, idle.p50_ns)});

	const Which unprotect = {"protect", "unprotect", "mprotect"};
	add(relaxed, "mprotect to writable, 2 threads:\n1.85x the cycles of 1 thread",
	    "mprotect to writable,\nbusy over alone",
	    paired_ratio(unprotect.in(run).ns, Which{"protect", "unprotect", "mprotect", false}.in(run).ns));
	add(relaxed, "the same call, patched:\n1.79x faster", "xpfo_write_unprotect,\nspeed over mprotect",
	    time_over(run, unprotect, "xpfo"));
	add(relaxed, "both calls of the loop, patched:\n1.34x faster",
	    "protect, unprotect and write,\nspeed over mprotect",
	    time_over(run, {"protect", "loop", "mprotect"}, "xpfo"));

	const char *invlpgb = "van Riel 2025,\nINVLPGB";
	const Which crowd = {"handoff", "ring", "strict", false};
	add(invlpgb, "flush loops: 1.0x as fast on 2 threads,\n1.6x on 4, 1.9x on 8",
	    fmt::format("hand-offs on {} threads, broadcast,\nspeed over strict", crowd.in(run).key.workers),
	    time_over(run, crowd, "broadcast"));
	const Which discard = {"discard", "touch", "madvise", false, 1},
		    pair = {"discard", "touch", "madvise", false, 2};
	add(invlpgb, "flush loops, unpatched: 2 threads\ndo 1.34x the work of 1",
	    "touch and MADV_DONTNEED,\n2 threads over 1",
	    {2 * paired_ratio(discard.in(run).ns, pair.in(run).ns).value});
	if (!section.rows.empty())
		section.rows.push_back({"Kuznetsov 2017,\nRCU table free", "kernel build:\nno measurable cost",
		                        "always on, so there is\nnothing to compare", ""});
	return section;
}

} // namespace bench
