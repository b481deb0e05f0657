-- SPDX-License-Identifier: MIT
-- A tenant that greets: GET /bob?name=Ada
function handle(query)
	return ("Hello from Bob, %s\n"):format(query:match("name=(%w+)") or "stranger")
end
