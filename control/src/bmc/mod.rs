//! Power, through Redfish and IPMI.
