-- SPDX-License-Identifier: MIT
-- For wrk: asks tenants t0 to tN-1 at random, and prints the totals as JSON. N is the argument.
local requests, at = {}, 0

function init(args)
	math.randomseed(1)
	for i = 1, 50000 do
		requests[i] = wrk.format("GET", ("/t%d?shelf=%d&user=u%d"):format(
			math.random(args[1]) - 1, math.random(10000), math.random(10000)))
	end
end

function request()
	at = at % #requests + 1
	return requests[at]
end

function done(summary, latency)
	local e = summary.errors
	print(('{"requests": %d, "seconds": %f, "p99_us": %d, "errors": %d}'):format(summary.requests,
		summary.duration / 1e6, latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end
