//! The Helm chart, against a real API server. There is no node: the tests run the pods' commands themselves.

mod matrix {
    mod cluster;
    mod injection;
    mod pod;
    mod releases;
    mod running;
    mod values;
}
