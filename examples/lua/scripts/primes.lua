-- SPDX-License-Identifier: MIT
-- A tenant that keeps a table between requests: GET /primes?100
local primes, composite = {}, {}
for n = 2, 50000 do
	if not composite[n] then
		primes[#primes + 1] = n
		for multiple = n * n, 50000, n do
			composite[multiple] = true
		end
	end
end

function handle(query)
	local index = math.tointeger(tonumber(query)) or #primes
	return ("prime number %d is %s\n"):format(index, primes[index] or "not in the table")
end
