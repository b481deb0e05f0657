-- SPDX-License-Identifier: MIT
-- A tenant with something to lose.
secret = "alice's API key is 7f3a-91c2-e04b"

local visits = 0

function handle(query)
	visits = visits + 1
	return ("Alice has had %d visit%s\n"):format(visits, visits == 1 and "" or "s")
end
