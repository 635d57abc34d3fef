//! Templates that nest deeply give an error or a result. An overflow would abort the tests.

use llamero_text::{ChatTemplate, Error};

use crate::fixtures::sentence_piece;

fn render(source: &str) -> Result<String, Error> {
    ChatTemplate::new(source, &sentence_piece())?.render(&[], true)
}

/// Runs `step` 90,000 times on a namespace `n`, and prints its list.
fn repeat(step: &str) -> String {
    ["{% set n = namespace(l=[]) %}{% for i in range(90000) %}", step, "{% endfor %}{{ n.l }}"].concat()
}

#[test]
fn too_much_nesting_is_an_error() {
    for (source, cause) in [
        (format!("{{{{ {}1 }}}}", "1+".repeat(60_000)), "too long"),
        (format!("{{{{ {}1 }}}}", "1+".repeat(3000)), "too long"),
        (format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(9000)), "too long"),
        ("a".repeat(2 << 20), "too long"),
        (repeat("{% set n.l=[n.l] %}"), "nested so deeply"),
        (repeat("{%- set n.l = {'a': n.l} if true else 0 -%}"), "nested so deeply"),
        (repeat("{% set a, n.l = 1, (n.l,) %}"), "nested so deeply"),
        (repeat("{% set n.l | default([n.l], true) %}{% endset %}"), "nested so deeply"),
        (repeat("{% set n.l = [n.l]) if true else (0 %}"), "syntax error"),
        (repeat("{% set n.l = loop %}"), "a namespace or a loop"),
        ("{% set n = namespace() %}{% set n.a = n %}{{ n }}".into(), "a namespace or a loop"),
        ("{% set n = namespace() %}{% set n.a = [{'a': n}] %}{{ n ~ '' }}".into(), "a namespace or a loop"),
    ] {
        let result = render(&source);
        assert!(
            matches!(&result, Err(Error::Template(why)) if why.contains(cause)),
            "{source:.99}: {result:?}"
        );
    }
}

#[test]
fn the_stack_holds_the_deepest_source_that_is_accepted() {
    for (start, link, links, end, text) in [
        ("{{ ", "1+", 2000, "1 }}", "2001"),
        ("{{ ", "not ", 4000, "1 }}", "True"),
        ("{{ ", "- ", 4000, "1 }}", "1"),
        ("{{ 1", "|abs", 2000, " }}", "1"),
        ("{% if a %}", "{% elif a %}", 8000, "{% else %}b{% endif %}", "b"),
    ] {
        assert_eq!(render(&[start, &link.repeat(links), end].concat()).unwrap(), text, "{link}");
    }
    assert!(render(&format!("{{% set {} %}}", "(".repeat(4000))).is_err());

    let wrap = format!("{{% set a = {}a{} %}}", "[".repeat(50), "]".repeat(50)).repeat(300);
    let source = ["{% set a = 1 %}", &wrap, "{{ a|string|length }} {{ a == a[0] }}"].concat();
    assert_eq!(render(&source).unwrap(), "30001 False");
}

#[test]
fn the_stack_holds_what_recursion_can_wrap() {
    for (open, close) in [("[", "]"), ("{0:", "}"), ("(", ",)"), ("", "|batch(1)"), ("", "|reverse")] {
        for statements in [2, 80] {
            let wrap = format!("{{% set a = {}a{} %}}", open.repeat(50), close.repeat(50)).repeat(statements);
            let show = "{{ (a ~ '')|length }}{{ a == a }}";
            for source in [
                ["{% macro m(a) %}", &wrap, "{{ m(a) }}{% endmacro %}{{ m([1]) }}"].concat(),
                ["{% for a in [[1]] recursive %}", &wrap, "{{ loop([a]) }}{% endfor %}"].concat(),
                ["{% macro m(a) %}", &wrap, show, "{{ m(a) }}{% endmacro %}{{ m([1]) }}"].concat(),
            ] {
                let why = render(&source).unwrap_err().to_string();
                assert!(why.contains("recursion limit") || why.contains("more steps"), "{source:.99}: {why}");
            }
        }
    }
}

#[test]
fn a_macro_of_a_real_size_may_recurse_deeply() {
    let body = "{% if a['b'] and a['c']|length %}{{ [a, a]|join(',') + '.' }}{% endif %}".repeat(50);
    let source = ["{% macro m(a) %}", &body, "{% if a %}{{ m(a - 1) }}{% endif %}.{% endmacro %}{{ m(63) }}"];
    assert_eq!(render(&source.concat()).unwrap(), ".".repeat(64));
}

#[test]
fn too_much_work_is_an_error() {
    for (source, cause) in [
        ("{{ 'a'|map(*['map'] * 90000) }}", "too many arguments"),
        ("{{ (['a' * 1000] * 100000000)|tojson }}", "more steps"),
        ("{{ ['\u{200b}' * 30000000] }}", "more steps"),
        ("{{ (',' * 20000000).split(',') }}", "more steps"),
        ("{% for i in range(90000) %}{{ 'a' * 1000 }}{% endfor %}", "writes more than"),
    ] {
        let why = render(source).unwrap_err().to_string();
        assert!(why.contains(cause), "{source}: {why}");
    }
    assert_eq!(render("{{ ('a' * 2000000).strip('b' * 2000000 + 'a') }}").unwrap(), "");
}

#[test]
fn lazy_values_do_not_pile_up() {
    for step in ["{% set n.l = n.l[:] %}", "{% set n.l = n.l|reverse %}", "{% set n.l = n.l + [] %}"] {
        assert_eq!(render(&repeat(step)).unwrap(), "[]", "{step}");
    }
}

#[test]
fn a_stored_value_is_unchanged() {
    let source = "{% macro m() %}é{% endmacro %}{% set n = namespace() %}{% set n.m = m %}{% set n.u = absent %}\
        {% set n.a = 1, {'z': [1, 2][1:], 'a': '%}'} %}{% set n.b | upper %}b{% endset %}\
        {% raw %}{% set n.a = 1 %}{% endraw %}{{ n.a }}{{ n.b }}{{ n.m() }}{{ n.u is defined }}";
    assert_eq!(render(source).unwrap(), "{% set n.a = 1 %}(1, {'z': [2], 'a': '%}'})BéFalse");
}
