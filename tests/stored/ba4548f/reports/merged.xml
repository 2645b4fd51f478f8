<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
 <testsuite name="shardcheck merge" tests="8" failures="0" errors="0" skipped="3" time="51.636">
  <testcase classname="correct (plain)" name="load" time="0.484"><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 2 cases; 2 split
world size 2</system-out></testcase>
  <testcase classname="correct (plain)" name="load (goldens)" time="0.379"><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 1 case; 1 split
world size 2</system-out></testcase>
  <testcase classname="victim (upstream)" name="load" time="0.353"><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 2 cases; 2 split
world size 2
bias: rank 0 still holds what it held before the load; 1 of 1 value differs, allowed: none
known bug: The loader leaves biases as they were
case: world=2 float32 fsdp2(model) load=full
ranks: 0, 1
replay: .shardcheck/victim-load-known/case.json
repro: .shardcheck/victim-load-known/repro.py</system-out></testcase>
  <testcase classname="correct (plain)" name="save" time="0.427"><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 2 cases; 2 split
world size 2</system-out></testcase>
  <testcase classname="correct (plain)" name="save (goldens)" time="0.244"><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 1 case; 1 split
world size 2</system-out></testcase>
  <testcase classname="skips_bias (faulty)" name="load" time="0.188"><skipped message="expected failure">expected failure</skipped><system-out>torch 2.16.0+cu132, seed 3, gloo on cpu; 3 cases; 0 split
world size 2
bias: rank 0 still holds what it held before the load; 2 of 2 values differ, allowed: none
expected: its loader drops the bias
case: world=2 rows=2 float32
ranks: 0, 1
replay: .shardcheck/skips_bias-load/case.json
repro: .shardcheck/skips_bias-load/repro.py</system-out></testcase>
  <testcase classname="merge" name="left out 1" time="0.000"><skipped message="the check &#39;ancient&#39;: &#39;torch&lt;2&#39; does not hold: torch is 2.16.0">the check &#39;ancient&#39;: &#39;torch&lt;2&#39; does not hold: torch is 2.16.0</skipped></testcase>
  <testcase classname="merge" name="left out 2" time="0.000"><skipped message="the check &#39;ancient&#39;: &#39;torch&lt;2&#39; does not hold: torch is 2.16.0">the check &#39;ancient&#39;: &#39;torch&lt;2&#39; does not hold: torch is 2.16.0</skipped></testcase>
 </testsuite>
</testsuites>
