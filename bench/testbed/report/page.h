// SPDX-License-Identifier: MIT
// The Mustache template of report.html.
#pragma once

namespace bench
{

inline constexpr char page_template[] = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>xpfo-bench: {{subtitle}}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1080px; margin: 2.5em auto;
       padding: 0 1.2em }
h1 { font-size: 1.8em; line-height: 1.2; margin: 0 }
h2 { font-size: 1.25em; margin: 2.2em 0 .3em }
p { color: #4a5565; max-width: 56em; margin: .4em 0 1em }
nav { display: flex; flex-wrap: wrap; gap: .1em 1.2em; font-size: .9em; padding: .6em 0; border-block: 1px solid #d8dde4 }
a, summary { color: #0563a6; text-decoration: none; cursor: pointer }
img { display: block; width: 100%; margin-bottom: 1em }
details { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .28em .6em; text-align: left; vertical-align: top; white-space: pre-line }
thead th { border-bottom: 2px solid #1c2430; vertical-align: bottom }
tbody th { background: #eef2f6 }
td { border-bottom: 1px solid #e6eaef }
tbody tr:hover td { background: #f8fafc }
.r { text-align: right }
td.r { white-space: nowrap }
</style>
</head>
<body>
<h1>What TLB-flush policies cost, and what they expose</h1>
<p>{{subtitle}}</p>
<nav>{{#sections}}<a href="#{{id}}">{{title}}</a>{{/sections}}</nav>
{{#sections}}
<h2 id="{{id}}">{{title}}</h2>
{{#note}}<p>{{note}}</p>{{/note}}
{{#svg}}<img alt="Plot: {{title}}. The tables hold the same figures." src="data:image/svg+xml,{{svg}}">{{/svg}}
{{#has_rows}}
<details{{^folded}} open{{/folded}}><summary{{^folded}} hidden{{/folded}}>Table</summary>
<table>
<thead><tr>{{#headings}}<th class="{{align}}">{{text}}</th>{{/headings}}</tr></thead>
<tbody>
{{#rows}}<tr>{{#group}}<th colspan="{{columns}}">{{group}}</th>{{/group}}
{{#cells}}<td class="{{align}}">{{text}}</td>{{/cells}}</tr>
{{/rows}}
</tbody>
</table>
</details>
{{/has_rows}}
{{/sections}}
</body>
</html>
)";

} // namespace bench
