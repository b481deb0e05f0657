-- SPDX-License-Identifier: MIT
-- The worst tenant for isolation: a heap of 1.5 MiB, and a handler that does so little that the switch stands out.
local values = {}
for i = 1, 16000 do
	values[i] = ("value %034d"):format(i)
end

function handle(query)
	return values[#query % #values + 1]
end
