"""The accounting file `lsb.acct` of IBM Spectrum LSF, Platform LSF and OpenLava."""
