"""All that rests on TVM's insides. A new TVM release starts here."""
