# Writes r_figures.json, which test_switching.py holds our answers to. From the project's root:
#   python tests/conformance/test_switching.py FOLDER && Rscript tests/conformance/r_figures.R FOLDER
suppressMessages({
  library(emmeans); library(fixest); library(lmerTest); library(lmtest); library(mmrm)
  library(sandwich); library(splines); library(survival)
})
read <- function(name) read.csv(file.path(commandArgs(TRUE), name), stringsAsFactors = TRUE)
d <- read("rows.csv")
p <- read("panel.csv")
v <- transform(read("visits.csv"), visit = factor(week), patient = factor(patient))
se <- function(covariance) sqrt(diag(as.matrix(covariance)))
both <- function(model) c(coef(model), se(vcov(model)))
tests <- function(model) coef(summary(model))[, c(1, 2, 4)]
exact <- function(formula, family) glm(formula, family, d, control = list(epsilon = 1e-14))
m <- lm(y ~ x + g, d)
crossed <- lm(y ~ x + g * h, d, contrasts = list(g = contr.sum, h = contr.sum))
logit <- exact(yes ~ x + g, binomial)
weibull <- survreg(Surv(cost, yes) ~ x + g, d)
slopes <- lmer(score ~ arm * week + (week | patient), v,
  control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
visits <- function(...) mmrm(score ~ arm * visit + us(visit | patient), v,
  optimizer = "nlminb", optimizer_control = list(rel.tol = 1e-12), ...)
arms <- lmer(score ~ arm * visit + (week | patient), v)
imputed <- function(f) lapply(0:4, function(k) lm(f, transform(d, x = ifelse(t %% 5 == k, 0, x))))
copies <- imputed(y ~ x + g)
X <- as.matrix(d[c("x", "z", "u")])
survey <- function(ids) survey::svyglm(y ~ x, survey::svydesign(ids, weights = ~w, data = d))
patterned <- function(pattern) mmrm(as.formula(paste("score ~ arm * visit +", pattern)), v,
  optimizer = "nlminb", optimizer_control = list(rel.tol = 1e-12))
mixed <- function(formula, data) {
  model <- lmer(formula, data, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
  c(coef(summary(model))[, 1:3], logLik(model))
}
kernel <- function(...) coef(summary(quantreg::rq(..., data = d), se = "ker"))
lasso <- glmnet::cv.glmnet(X, d$y, foldid = d$t %% 10 + 1)
flat <- suppressMessages(lmer(u ~ x + (1 | h), d))

figures <- list(
  "lm" = c(tests(m), confint(m), logLik(m), AIC(m), BIC(m)),
  "relevel" = coef(lm(y ~ relevel(g, "b"), d)),
  "weights, some zero" = with(list(m = lm(y ~ x, d, weights = w - 1)), c(tests(m), m$df.residual)),
  "a dependent column" = coef(lm(y ~ x + z + I(x + z) + u, d)),
  "the order of terms" = anova(lm(y ~ x:g + x + g + z, d))$F[1:4],
  "poly" = coef(lm(y ~ poly(x, 3), d)),
  "ns" = coef(lm(y ~ ns(x, 3), d)),
  "scale" = coef(lm(y ~ scale(x), d))[2],
  "R-squared with an offset" = summary(lm(y ~ x + offset(z), d))$r.squared,
  "predict" = predict(m, d[1:3, ], interval = "prediction"),
  "influence" = cbind(hatvalues(m), rstudent(m), cooks.distance(m), dffits(m))[1:3, ],
  "anova of two fits" = unlist(anova(lm(y ~ x, d), m)[2, c("F", "Pr(>F)")]),
  "Anova, type II" = car::Anova(crossed)$F[1:4],
  "Anova, type III" = car::Anova(crossed, type = 3)$F[2:5],
  "linearHypothesis" = unlist(car::linearHypothesis(m, "gb = gc")[2, c("F", "Pr(>F)")]),
  "deltaMethod" = unlist(car::deltaMethod(m, "gb / x")[1:2]),
  "emmeans" = with(summary(emmeans(crossed, "g")), c(emmean, SE)),
  "pairs" = with(summary(pairs(emmeans(m, "g"))), c(estimate, SE, p.value)),
  "emmeans beside a 0/1 number" = summary(emmeans(lm(y ~ g + yes, d), "g"))$emmean,
  "vcovHC" = coeftest(m, vcovHC(m))[, c(2, 4)],
  "NeweyWest" = coeftest(m, NeweyWest(m, lag = 4, prewhite = FALSE))[, c(2, 4)],
  "bptest" = bptest(m)$statistic,
  "bgtest" = bgtest(m)$statistic,
  "resettest" = resettest(m)$statistic,
  "svyglm" = both(survey(~1)),
  "svyglm with clusters" = both(survey(~id)),
  "lm_robust" = with(estimatr::lm_robust(y ~ x + g, d, clusters = id), c(std.error, df)),
  "lm_robust with weights" =
    with(estimatr::lm_robust(y ~ x + g, d, clusters = id, weights = w), c(std.error, df)),
  "feols with clusters" = coeftable(feols(y ~ x + g, d, cluster = ~id))[, c(2, 4)],
  "feols with two-way clusters" = se(vcov(feols(y ~ x, p, cluster = ~ id + year))),
  "feols repairs a covariance" =
    se(suppressWarnings(vcov(feols(y ~ x + z + g * h, d, cluster = ~ id + w)))),
  "feols with fixed effects" = both(feols(y ~ x | id, p, vcov = "iid")),
  "feols with crossed effects" = both(feols(y ~ x | id + region^year, p, cluster = ~id)),
  "feols with instruments" = both(feols(y ~ u | x ~ z, d, vcov = "iid")),
  "feols with lags" = both(feols(y ~ l(x) + f(x) + d(x), p, panel.id = ~ id + year, vcov = "iid")),
  "feols event study" = both(feols(y ~ i(year, treated, 1999) | id + year, p, cluster = ~id)),
  "feols's tests of instruments" = with(fitstat(feols(y ~ 1 | x ~ z + u, d), ~ ivf + wh + sargan),
    c(`ivf1::x`$stat, wh$stat, sargan$stat)),
  "vcovPL" = se(vcovPL(lm(y ~ x, p), cluster = p$id, order.by = p$year, lag = 2, adjust = FALSE)),
  "lm.ridge" = coef(MASS::lm.ridge(y ~ x + z + u, d, lambda = 2)),
  "glmnet" = as.numeric(coef(glmnet::glmnet(X, d$y, lambda = 0.2, control = list(thresh = 1e-20)))),
  "rq" = coef(quantreg::rq(y ~ x + z, data = d)),
  "rq at 0.9" = with(list(m = quantreg::rq(y ~ x + z, 0.9, d)), c(coef(m), logLik(m))),
  "rq's kernel errors" = coef(summary(quantreg::rq(y ~ x + z, data = d), se = "ker"))[, 2],
  "cv.glm" = boot::cv.glm(d, glm(y ~ x + g, data = d))$delta[1],
  "logistic" = c(tests(logit), AIC(logit)),
  "logistic profile" = suppressMessages(confint(logit)),
  "Poisson" = with(list(m = exact(count ~ x + offset(log(w)), poisson)), c(tests(m), AIC(m))),
  "probit" = coef(exact(yes ~ x, binomial("probit"))),
  "gamma" = coef(exact(cost ~ x, Gamma("log"))),
  "glm.nb" = with(list(m = MASS::glm.nb(count ~ x, d)), c(coef(m), m$theta, AIC(m))),
  "survreg" = c(summary(weibull)$table[1:4, c(1, 2, 4)], weibull$scale, AIC(weibull)),
  "survreg's median" = predict(weibull, d[1:3, ], type = "quantile", p = 0.5),
  "survreg for a limit" =
    summary(survreg(Surv(pmax(y, 0), y > 0, type = "left") ~ x, d, dist = "gaussian"))$table[1:2, 1:2],
  "survreg for intervals" = summary(survreg(
    Surv(floor(y), floor(y) + 1, type = "interval2") ~ x, d, dist = "gaussian"))$table[1:2, 1:2],
  "avg_slopes" = with(marginaleffects::avg_slopes(logit, variables = "x"), c(estimate, std.error)),
  "avg_comparisons" =
    with(marginaleffects::avg_comparisons(logit, variables = "g"), c(estimate, std.error)),
  "lmer" = c(coef(summary(slopes))[, 1:3], logLik(slopes)),
  "lmer's F" = anova(slopes)$F,
  "lmer with Kenward-Roger" = coef(summary(slopes, ddf = "Kenward-Roger"))[, 2],
  "mmrm" = c(coef(summary(visits()))[, 1:3], logLik(visits())),
  "mmrm's F" = df_md(visits(), diag(8)[6:8, ])$f_stat,
  "mmrm with Kenward-Roger" =
    coef(summary(visits(method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")))[, 2:3],
  "gls" = both(nlme::gls(y ~ x + g, d, weights = nlme::varIdent(form = ~ 1 | g))),
  "lmList" = summary(nlme::lmList(y ~ x | g, d, pool = FALSE))$coefficients[, 1:2, "x"],
  "t.test" = with(t.test(y ~ h, d), c(stderr, parameter, p.value)),
  "pool" = with(summary(mice::pool(copies)), c(estimate, std.error, df)),
  "D1" = mice::D1(mice::as.mira(copies), mice::as.mira(imputed(y ~ x)))$result[1],
  "ns with boundary knots" = coef(lm(y ~ ns(x, 3, Boundary.knots = c(-2, 2)), d)),
  "vif" = car::vif(lm(y ~ x + z + g, d))[, 1],
  "vcovJK" = se(vcovJK(m, cluster = ~id, center = "estimate")),
  "p-values of the named tests" = c(bptest(m)$p.value, bgtest(m)$p.value, resettest(m)$p.value),
  "grouped logistic" = with(list(m = exact(cbind(count, w) ~ x, binomial)), c(tests(m), AIC(m))),
  "vcovHC of Poisson" = se(vcovHC(exact(count ~ x + offset(log(w)), poisson))),
  "vcovHC of grouped logistic" = se(vcovHC(exact(cbind(count, w) ~ x, binomial))),
  "glm's mean" = predict(logit, d[1:3, ], type = "response"),
  "survreg, lognormal" = both(survreg(Surv(cost, yes) ~ x, d, dist = "lognormal"))[1:4],
  "survreg, log-logistic" = both(survreg(Surv(cost, yes) ~ x, d, dist = "loglogistic"))[1:4],
  "lmer, uncorrelated" = mixed(score ~ arm * week + (week || patient), v),
  "lmer, nested" = mixed(score ~ arm * week + (1 | site / patient), v),
  "lmer, crossed" = mixed(y ~ x + (1 | id) + (1 | year), p),
  "lmer's predictions" = predict(slopes, v[1:3, ]),
  "mmrm, AR(1)" = coef(summary(patterned("ar1(visit | patient)")))[, 1:3],
  "mmrm, exchangeable" = coef(summary(patterned("cs(visit | patient)")))[, 1:3],
  "a dot" = coef(lm(y ~ log(cost) + ., d[c("y", "cost", "z")])),
  "an ordered factor" = coef(lm(y ~ ordered(g), d)),
  "glmnet with weights" = as.numeric(coef(
    glmnet::glmnet(X, d$y, weights = d$w, lambda = 0.2, control = list(thresh = 1e-20)))),
  "subset" = coef(lm(y ~ x, d, subset = z > 0))
)
# What R gives where the manual says that we differ on purpose.
differences <- list(
  "joint df" = c(anova(arms)["arm:visit", "DenDF"], df_md(visits(), diag(8)[6:8, ])$denom_df),
  "lmerTest's type 1" = anova(arms, type = 1)$`F value`,
  "Sargan with effects" = fitstat(feols(y ~ 1 | id | x ~ z + u, d), ~sargan)$sargan$stat,
  "a column far from zero" = coef(lm(y ~ I(t + 1e10), d)),
  "NeweyWest" = se(NeweyWest(m)),
  "feols with Driscoll-Kraay" = coeftable(feols(y ~ x, p, panel.id = ~ id + year, vcov = DK(2)))[, 2:4],
  "rq of counts" = suppressWarnings(kernel(count ~ h))[, 2],
  "rq at 0.9" = kernel(y ~ x + z, 0.9)[, 2:4],
  "rq at 0.99" = kernel(y ~ h, 0.99)[, 2],
  "probit" = se(vcov(exact(yes ~ x, binomial("probit")))),
  "gamma" = se(vcov(exact(cost ~ x, Gamma("log")))),
  "glm.nb" = se(vcov(MASS::glm.nb(count ~ x, d))),
  "gls" = coef(summary(nlme::gls(y ~ x + g, d, weights = nlme::varIdent(form = ~ 1 | g))))[, 3:4],
  "lmList" = summary(nlme::lmList(y ~ x | g, d))$coefficients[, 2, "x"],
  "singular" = c(isSingular(flat), logLik(flat)),
  "ranef" = unlist(as.data.frame(ranef(lmer(y ~ x + (1 | id), p)))[1:3, c("condval", "condsd")]),
  "risk difference and ratio" = sapply(c("difference", "ratio"), function(scale) unlist(
    marginaleffects::avg_comparisons(exact(yes ~ x + h, binomial), variables = "h",
      comparison = scale, hypothesis = as.numeric(scale == "ratio"))$p.value)),
  "risk difference" = with(marginaleffects::avg_comparisons(exact(yes ~ x + h, binomial),
    variables = "h"), c(estimate, conf.low, conf.high)),
  "D1" = mice::D1(mice::as.mira(copies), mice::as.mira(imputed(y ~ x)))$result[3],
  "a weak instrument" = coeftable(feols(y ~ 1 | x ~ u, d, vcov = "iid"))[2, ],
  "separation" = coef(summary(suppressWarnings(
    glm(I(yes * (g != "c")) ~ x + g, binomial, d))))[, 1:2],
  "glm's prediction" = predict(logit, d[1:3, ]),
  "survreg's prediction" = predict(weibull, d[1:3, ]),
  "Anova, type III" = car::Anova(lm(y ~ x + g * h, d), type = 3)$F[2:5],
  "cv.glmnet" = c(lasso$lambda.min, lasso$lambda.1se, as.numeric(coef(lasso))),
  "a perfect fit" = suppressWarnings(summary(lm(I(0.1 + 0.3 * x) ~ x + z, d)))$coefficients[, 4]
)
packages <- c("car", "emmeans", "estimatr", "fixest", "glmnet", "lme4", "lmerTest", "lmtest",
  "marginaleffects", "MASS", "mice", "mmrm", "nlme", "quantreg", "sandwich", "survey", "survival")
versions <- paste(packages, sapply(packages, function(name) format(packageVersion(name))))
rounded <- function(cases) lapply(cases, function(values) signif(as.numeric(values), 9))
jsonlite::write_json(
  c(list(versions = c(R.version.string, versions)), rounded(figures),
    list(differences = rounded(differences))),
  "tests/conformance/r_figures.json", digits = NA, na = "null", pretty = TRUE)
