<?xml version="1.0"?>
<run>
<wall>3.25</wall>
<energy>-7.25</energy>
<forces>
0.5 1.5
2.5 3.5
</forces>
</run>
