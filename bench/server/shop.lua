-- SPDX-License-Identifier: MIT
-- A typical tenant: a catalogue in memory, and a handler that parses a query, looks up products and builds JSON.
-- About 1 MiB is live, and garbage takes the heap to twice that between collections.
local products, shelves = {}, {}
for id = 1, 2600 do
	products[id] = { name = "product " .. id, sku = ("%08X"):format(id * 2654435761 % 2 ^ 32 // 1), cents = id * 37 % 9999,
		stock = id % 50, views = 0 }
	local shelf = id % 650 + 1
	shelves[shelf] = shelves[shelf] or {}
	table.insert(shelves[shelf], products[id])
end

function handle(query)
	local params = {}
	for key, value in query:gmatch("(%w+)=(%w+)") do
		params[key] = value
	end
	local found = {}
	for i, product in ipairs(shelves[(tonumber(params.shelf) or 0) % #shelves + 1]) do
		product.views = product.views + 1
		found[i] = ('{"name":"%s","sku":"%s","cents":%d,"stock":%d}'):format(
			product.name, product.sku, product.cents, product.stock)
	end
	return ('{"user":"%s","products":[%s]}'):format(params.user or "guest", table.concat(found, ","))
end
